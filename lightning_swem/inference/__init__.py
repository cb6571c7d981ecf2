"""Scoring with a saved model, without torch."""
