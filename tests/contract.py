"""The models under contract, with settings small enough for tests, and what any model's lists must be."""

import numpy as np

from support import ABSENT, dense, sorted_lists
from yeanay import ranking
from yeanay.config import Recommend
from yeanay.models import parse_models

MODELS = {
    "popularity": {},
    "als": {"rank": 8, "epochs": 4},
    "signed_als": {"rank": 8, "epochs": 3},
    "bpr": {"rank": 8, "epochs": 12},
    "ease": {"regularization": 100},
    "blend": {"members": {"ease": {"regularization": 100}, "signed_als": {"rank": 8, "epochs": 2}}},
}


def fit(name, feedback, **changes):
    settings = MODELS[name] | {key: value for key, value in changes.items() if key != "epochs" or key in MODELS[name]}
    return parse_models({name: settings})[name].fit(feedback, seed=0)


def lists_of(feedback, model, **settings):
    return sorted_lists(ranking.recommend(feedback, model, Recommend(**settings)).to_frame().toPandas())


def check_lists(lists, feedback):
    users = [user for pairs in feedback.pairs.each("user_ids") for user in pairs["user_ids"].to_pylist()]
    rows = lists["user_id"].astype(str).map({user: row for row, user in enumerate(users)})
    columns = lists["item_id"].astype(str).map({item: at for at, item in enumerate(feedback.item_ids.to_pylist())})
    assert lists["rank"].tolist() == list(range(1, 11)) * len(users)
    assert not lists.duplicated(["user_id", "item_id"]).any()
    assert (dense(feedback)[rows, columns] == ABSENT).all()
    assert np.isfinite(lists["score"]).all()
    assert lists.groupby(["user_id", "source"])["score"].is_monotonic_decreasing.all()
    assert (lists["source"] == "model").mean() > 0.95
