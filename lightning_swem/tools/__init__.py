"""The machinery behind the commands `filter`, `serve`, `audit` and `evaluate --errors`."""
