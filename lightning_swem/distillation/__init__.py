"""Knowledge distillation and self-training: a teacher pseudo-labels unlabelled texts, and our model trains on them."""
