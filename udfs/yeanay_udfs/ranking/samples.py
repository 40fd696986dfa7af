"""Picks the users whose lists the report shows."""

import numpy as np

from yeanay_udfs.data.feedback import select_pairs
from yeanay_udfs.runtime.arrays import NEGATIVE, POSITIVE, Arrays

_SHOWN = 10


def sample_users(block: int, lists: Arrays, pairs: Arrays, *, wanted: int) -> Arrays:
    """Any users with a history short enough to read, and rejections in it if possible; never chosen for their lists."""
    columns = ["time"] if len(pairs["time"]) else []
    kinds = {"liked": POSITIVE, "rejected": NEGATIVE}
    histories = {kind: select_pairs(pairs, pairs["label"] == label, *columns) for kind, label in kinds.items()}
    liked, rejected = (np.diff(history["indptr"]) for history in histories.values())
    merit = 4.0 * (liked >= 3) + 2 * (rejected > 0) + (liked <= 3 * _SHOWN) + pairs["user_hash"] / 2.0**64
    users = np.argsort(-merit)[:wanted]
    result = {"merit": merit[users], "counts": np.column_stack([liked, rejected])[users]}
    for kind, history in histories.items():
        result[kind] = np.full((len(users), _SHOWN), -1)
        for row, user in enumerate(users):
            own = slice(*history["indptr"][user : user + 2])
            latest = history["items"][own][np.argsort(-history["time"][own]) if columns else slice(None)][:_SHOWN]
            result[kind][row, : len(latest)] = latest
    return result | {"recommended": lists["items"][users, :_SHOWN]}
