"""How weights are trained: a learner for each channel, the optimizer, and the codebook of VLAE."""
