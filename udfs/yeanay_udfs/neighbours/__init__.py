"""Exact similarities between items or users."""
