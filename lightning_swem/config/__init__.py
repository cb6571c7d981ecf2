"""From the user's options and the data's statistics to a `Plan`, which holds every choice of a run."""
