"""The user's options, and `resolve`, which turns them and the data's statistics into a `Plan`."""
