"""Plain NumPy forms of what the kernels compute."""

import numpy as np


def dense_similarity(values, measure, min_support=1, shrinkage=0.0):
    """Between the rows of a matrix in which NaN is no entry."""
    has, filled, result = ~np.isnan(values), np.nan_to_num(values), np.zeros((len(values), len(values)))
    for a, b in np.ndindex(result.shape):
        both = has[a] & has[b]
        x, y = values[a, both], values[b, both]
        if a == b or len(x) < min_support:
            continue
        if measure == "cosine":
            score = x @ y / (np.linalg.norm(filled[a]) * np.linalg.norm(filled[b]) or 1)
        elif measure == "jaccard":
            score = (x == y).sum() / (has[a] | has[b]).sum()
        elif measure == "msd":
            score = 1 / (1 + np.mean((x - y) ** 2))
        else:
            score = np.corrcoef(x, y)[0, 1] if x.std() and y.std() else 0
        result[a, b] = score * len(x) / (len(x) + shrinkage)
    return np.where(np.abs(result) < 1e-12, 0, result)
