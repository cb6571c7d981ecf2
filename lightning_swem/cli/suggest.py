"""List the rows most worth labelling next."""
