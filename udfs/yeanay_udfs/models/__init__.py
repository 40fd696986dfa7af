"""Each model's training kernel, scorer and fold-in."""
