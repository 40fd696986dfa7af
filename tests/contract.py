"""The models under contract, with settings small enough for tests, and what any model's lists must be."""

import numpy as np
import pytest

from support import ABSENT, dense, sorted_lists, user_ids
from yeanay.config.schema import Recommend
from yeanay.models import parse_models
from yeanay.scoring import ranking

MODELS = {
    "popularity": {},
    "trending": {},
    "neighbours": {},
    "next_item": {},
    "graph_filter": {"rank": 16},
    "content": {},
    "learned_blend": {
        "type": "blend",
        "members": {"trending": {}, "neighbours": {}, "item_knn": {}, "signed_als": {"rank": 4, "epochs": 1}},
        "weights": "learned",
    },
    "als": {"rank": 8, "epochs": 4},
    "signed_als": {"rank": 8, "epochs": 3},
    "bpr": {"rank": 8, "epochs": 12},
    "ease": {"regularization": 100},
    "blend": {"members": {"ease": {"regularization": 100}, "signed_als": {"rank": 8, "epochs": 2}}},
    "item_knn": {"k": 40},
    "user_knn": {},
    "item2vec": {"rank": 16, "epochs": 4},
    "cbow": {"type": "item2vec", "method": "cbow", "rank": 16, "epochs": 8},
    "skipgram": {"type": "item2vec", "method": "skipgram", "rank": 16, "epochs": 2, "subsample": 0},
    "svd": {"rank": 8, "epochs": 3},
    "neumf": {"rank": 8, "epochs": 8, "batch_size": 256},
    "buy_again": {},
    "baseline": {},
    "mf": {"rank": 4, "epochs": 4},
    "mf_by_als": {"type": "mf", "solver": "als", "rank": 4, "epochs": 2, "temporal": True, "confidence": True},
    "explicit_als": {"type": "als", "explicit": True, "rank": 4, "epochs": 2},
}
# These are not built to find lasting tastes. Other tests hold them to their own tasks.
NO_RANKING_FLOOR = {"trending", "content", "next_item", "buy_again", "baseline", "mf", "mf_by_als", "explicit_als"}


def fit(name, feedback, **changes):
    if name == "neumf":
        pytest.importorskip("torch", reason="the neural extra is not installed")
    settings = MODELS[name] | {key: value for key, value in changes.items() if key != "epochs" or key in MODELS[name]}
    return parse_models({name: settings})[name].fit(feedback, seed=0)


def lists_of(feedback, model, risk=None, caution=0, **settings):
    return sorted_lists(
        ranking.Ranking(feedback, model, Recommend(**settings), risk, caution).lists().to_frame().toPandas()
    )


def check_lists(lists, feedback):
    users = user_ids(feedback)
    rows = lists["user_id"].astype(str).map({user: row for row, user in enumerate(users)})
    columns = lists["item_id"].astype(str).map({item: at for at, item in enumerate(feedback.item_ids.to_pylist())})
    assert lists["rank"].tolist() == list(range(1, 11)) * len(users)
    assert not lists.duplicated(["user_id", "item_id"]).any()
    assert (dense(feedback)[rows, columns] == ABSENT).all()
    assert np.isfinite(lists["score"]).all()
    assert lists.groupby(["user_id", "source"])["score"].is_monotonic_decreasing.all()
