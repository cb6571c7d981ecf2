"""Released pickles of `Predictor` and `SWEMClassifier` look for this name here."""

from lightning_swem.artifact.model import Artifact as SavedModel

__all__ = ["SavedModel"]
