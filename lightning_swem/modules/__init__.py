"""The LightningModules, `TextDataModule`, and their metrics and callbacks."""
