"""User state for someone the model has not seen, from their pairs and the fixed item state."""

from collections.abc import Callable
from functools import partial

import numpy as np

from yeanay_udfs.data.by_item import gram_matrix
from yeanay_udfs.data.feedback import training_weights
from yeanay_udfs.models import bpr, item2vec, risk, svd
from yeanay_udfs.models.scoring import BLEND_SIGN, blend_member
from yeanay_udfs.models.sgd import start_vectors
from yeanay_udfs.native.randomness import stream
from yeanay_udfs.runtime.arrays import NEGATIVE, POSITIVE, Arrays, with_prefix

# From one user's pairs.
FoldIn = Callable[[Arrays], Arrays]


def _weights(pairs: Arrays, items: Arrays) -> Arrays:
    recency = (int(items["latest"]), float(items["half_life"]), float(items["floor"])) if items["half_life"] else None
    return training_weights(0, pairs, negatives=bool(items["negatives"]), recency=recency)


def _frozen(items: Arrays) -> Arrays:
    """An epoch kernel moves a row by rate / root(steps), which for these is too little to change a float32."""
    return {
        "vectors": items["vectors"].copy(),
        "bias": items["bias"].copy(),
        "steps": np.full(len(items["bias"]), 1e30, np.float32),
    }


def _least_squares(items: Arrays) -> FoldIn:
    gram = gram_matrix(items["vectors"])

    def fold_in(pairs: Arrays) -> Arrays:
        weight, label, vectors = _weights(pairs, items)["weight"], pairs["label"], items["vectors"][pairs["items"]]
        extra = items["scale"] * items["alpha"] * weight * np.where(label == NEGATIVE, items["negative_weight"], 1)
        target = np.where(label == POSITIVE, 1, items["negative_target"]) * (weight > 0)
        penalty = items["penalty"] + items["penalty_per_positive"] * max(np.count_nonzero(label == POSITIVE), 1)
        system = gram + vectors.T * extra @ vectors + penalty * np.eye(len(gram))
        return {"vectors": np.linalg.solve(system, (1 + extra) * target @ vectors)[None].astype(np.float32)}

    return fold_in


def _bpr(items: Arrays) -> FoldIn:
    fixed = _frozen(items)
    settings = bpr.Settings(*(kind(items[name]) for name, kind in bpr.Settings.__annotations__.items()))

    def fold_in(pairs: Arrays) -> Arrays:
        user = start_vectors(1, fixed["vectors"].shape[1], 0)
        data = bpr.prepare(0, pairs, _weights(pairs, items), scale=float(items["scale"]))
        bpr.epoch(data, user, fixed, stream(0), settings, order=np.zeros(int(items["epochs"]), np.int64))
        return user

    return fold_in


def _risk(items: Arrays) -> FoldIn:
    fixed = _frozen(items)
    # The stored item bias already holds the prior.
    settings = risk.Settings(*(float(items[name]) for name in risk.Settings._fields))
    fixed["bias"] -= np.float32(settings.prior)

    def fold_in(pairs: Arrays) -> Arrays:
        user = start_vectors(1, fixed["vectors"].shape[1], 0)
        risk.epoch(pairs, user, fixed, stream(0), settings, order=np.zeros(int(items["epochs"]), np.int64))
        return user

    return fold_in


def prepare_fold_in(name: str, items: Arrays) -> FoldIn:
    if BLEND_SIGN in name:
        members = [
            prepare_fold_in(own, with_prefix(items, f"member{at}_")) for at, own in enumerate(name.split(BLEND_SIGN))
        ]
        return lambda pairs: {
            key: array for at, own in enumerate(members) for key, array in blend_member(at, own(pairs)).items()
        }
    if name.startswith("svd "):
        _, kind, fill = name.split()
        return partial(svd.project, 0, items=items, kind=kind, fill=fill)
    if name == "taste":
        return partial(item2vec.taste_vectors, 0, items=items)
    if name == "history":
        return lambda pairs: {}
    return {"least_squares": _least_squares, "bpr": _bpr, "risk": _risk}[name](items)
