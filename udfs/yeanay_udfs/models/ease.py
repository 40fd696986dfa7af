"""EASE with a channel for each label: a ridge regression of each item on the user's other pairs.

Feature f = item x channels + channel. With G the features' Gram matrix and P = (G + reg I)^-1, the weights that
predict a mix t of item j's own channels S, with every weight on S held at zero, are  -P[:, S] P[S, S]^-1 t.
"""

import numpy as np
from scipy.linalg import lapack

from yeanay_udfs.models.scoring import label_channels
from yeanay_udfs.native.jit import kernel
from yeanay_udfs.runtime.arrays import Array, Arrays
from yeanay_udfs.runtime.tasks import Blocks


@kernel
def _add_users(indptr: Array, features: Array, first_row: int, stripe: Array) -> None:
    for user in range(len(indptr) - 1):
        own = features[indptr[user] : indptr[user + 1]]
        own = own[own >= 0]
        for feature in own:
            if first_row <= feature < first_row + len(stripe):
                row = stripe[feature - first_row]
                for other in own:
                    row[other] += 1


def gram_stripe(block: int, _: Arrays, *, pairs: Blocks, channels: int, bounds: Array) -> Arrays:
    """Rows bounds[block] to bounds[block + 1] of G. A task reads all the pairs, so that none holds a whole G."""
    stripe = np.zeros((bounds[block + 1] - bounds[block], bounds[-1]), np.int32)
    for arrays in pairs.each("indptr", "items", "label"):
        channel = label_channels(channels)[arrays["label"] + 1]
        features = np.where(channel < 0, -1, arrays["items"] * channels + channel)
        _add_users(arrays["indptr"], features, bounds[block], stripe)
    return {"stripe": stripe}


@kernel
def _mirror(matrix: Array) -> None:
    """Copy the lower triangle over the upper, in tiles that fit the cache."""
    for top in range(0, len(matrix), 64):
        for left in range(0, top + 1, 64):
            for row in range(top, min(top + 64, len(matrix))):
                for column in range(left, min(left + 64, row)):
                    matrix[column, row] = matrix[row, column]


def solve(gram: Array, regularization: float, targets: Array) -> Array:
    """weights[item, channel, predicted item]. The float32 Gram matrix is overwritten."""
    channels = len(targets)
    item_count = len(gram) // channels
    gram[np.diag_indices(len(gram))] += regularization
    factor, failed = lapack.spotrf(gram.T, overwrite_a=True, clean=False)
    if failed:
        raise np.linalg.LinAlgError
    inverse = lapack.spotri(factor, overwrite_c=True)[0].T
    _mirror(inverse)
    blocks, items = inverse.reshape(item_count, channels, item_count, channels), np.arange(item_count)
    mixes = np.linalg.solve(blocks[items, :, items, :].astype(np.float64), targets[:, None])[..., 0]
    weights: Array = np.einsum("icjs,js->icj", blocks, -mixes.astype(np.float32))
    weights[items, :, items] = 0
    return weights
