"""Write a fastText model as a model folder."""
