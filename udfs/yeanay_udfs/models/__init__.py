"""One file a model, with its training kernel, its fitted state, its scorer and its fold-in."""
