"""What the commands `filter`, `serve`, `audit`, `suggest` and `calibrate` do."""
