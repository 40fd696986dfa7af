"""The config's sections, and how they are loaded."""
