"""Training without Lightning: building a model, the training state, each channel's learner, and the optimizer."""
