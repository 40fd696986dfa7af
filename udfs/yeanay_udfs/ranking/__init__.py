"""Top-k lists from a model's scores."""
