"""How each channel's weights are trained. A file has a `LEARNER`; a channel without one learns by autograd."""
