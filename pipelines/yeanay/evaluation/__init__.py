"""Measures models on held-out pairs, compares them and chooses the winner."""
