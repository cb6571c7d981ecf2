"""Helping people label: finding wrong labels, choosing rows to label next, and calibrating on clean ones."""
