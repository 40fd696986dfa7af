"""Places a new user in a model of observed values: one ridge regression on the vectors of the items that they have."""

from typing import NamedTuple

import numpy as np

from yeanay_udfs.data.pairs import Pairs
from yeanay_udfs.data.values import ValueKind, pair_values
from yeanay_udfs.data.weights import EQUAL, pair_weights
from yeanay_udfs.runtime.arrays import Array

NO_BIAS = 1e12  # the penalty that holds a bias at 0
_LEAST_PENALTY = 1e-6


class Ridge(NamedTuple):
    """The users' side of the training objective, with the penalties in the values' own units, squared."""

    values: ValueKind = "ratings"
    scale: float = EQUAL  # of the pairs' weights
    regularization: float = -1.0  # for each pair; below 0 in a model that was stored without these settings
    prior: float = 0.0
    bias_penalty: float = NO_BIAS

    @property
    def is_known(self) -> bool:
        return self.regularization >= 0

    def solve(self, pairs: Pairs, vectors: Array, offsets: Array) -> tuple[Array, Array]:
        """The vector and the bias of the block's one user. `offsets` is what each item gets from anyone."""
        own = pair_values(pairs, self.values)
        weights = pair_weights(pairs.label, pairs.confidence, self.scale)[own.places]
        inputs = np.column_stack([vectors[own.items], np.ones(len(own.items))])
        penalties = np.full(inputs.shape[1], self.regularization * len(own.items) + self.prior)
        penalties[-1] = self.bias_penalty
        gram = inputs.T * weights @ inputs + np.diag(penalties + _LEAST_PENALTY)
        solution = np.linalg.solve(gram, inputs.T * weights @ (own.values - offsets[own.items])).astype(np.float32)
        return solution[None, :-1], solution[-1:]
