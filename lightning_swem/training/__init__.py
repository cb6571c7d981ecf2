"""LightningModules, their optimizer and fast path, and the function that makes a whole run."""
