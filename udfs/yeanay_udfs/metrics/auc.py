"""Each user's AUC, from their scores for the whole catalogue."""

import numpy as np

from yeanay_udfs.native.jit import helper, kernel
from yeanay_udfs.runtime.arrays import POSITIVE, Array


@helper
def _beaten(scores: Array, score: np.float32) -> float:
    """How many of the scores are lower, with half a point for a tie."""
    points = np.int32(0)
    for other in range(len(scores)):
        points = np.int32(points + np.int32(scores[other] < score) + np.int32(scores[other] <= score))
    return float(points) / 2


@kernel
def measure_areas(rows: Array, all_scores: Array, indptr: Array, items: Array, label: Array, areas: Array) -> None:
    """Write areas[user]: the AUC of the held-out likes against the other rankable items, and against the dislikes.

    `all_scores` has a line for each of the rows. The CSR holds the block's held-out likes and dislikes.
    """
    rejected = np.empty(all_scores.shape[1], np.float32)
    for line, user in enumerate(rows):
        scores = all_scores[line]
        likes = dislikes = 0
        for pair in range(indptr[user], indptr[user + 1]):
            if label[pair] != POSITIVE:
                rejected[dislikes] = scores[items[pair]]
                dislikes += 1
        over_all = over_rejected = 0.0
        for pair in range(indptr[user], indptr[user + 1]):
            if label[pair] == POSITIVE:
                likes += 1
                over_all += _beaten(scores, scores[items[pair]])
                over_rejected += _beaten(rejected[:dislikes], scores[items[pair]])
        if likes:
            excluded = 2 * _beaten(scores, np.float32(-np.inf))
            rivals = len(scores) - excluded - likes - dislikes
            over_rivals = over_all - over_rejected - likes * (excluded + likes / 2)
            areas[user, 0] = over_rivals / (likes * rivals) if rivals else np.nan
            areas[user, 1] = over_rejected / (likes * dislikes) if dislikes else np.nan
