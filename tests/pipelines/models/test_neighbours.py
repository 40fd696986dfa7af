import numpy as np
import pandas as pd
import pytest

from contract import fit, lists_of
from oracles import dense_similarity
from support import ABSENT, dense, dense_weights, shop_config, user_ids
from yeanay.models.item2vec import Item2Vec
from yeanay.models.knn import ItemKnn, UserKnn
from yeanay.models.similarity import Measure, SimilarItems


@pytest.fixture(scope="module")
def small(pack, shop):
    log = shop.query("user < 60 and item < 40").assign(stars=lambda rows: rows["stars"] - rows["time"] % 2)
    return pack(log, shop_config("input.columns.rating=stars", "split={by: random, test: 0.3}", "partitions=3"))


def top(scores, k):
    return -np.sort(-np.maximum(scores, 0), axis=1)[:, :k]


def score_table(rows, key, keys, k):
    return rows.pivot(index=key, columns="rank", values="score").reindex(index=keys, columns=range(1, k + 1)).fillna(0)


@pytest.mark.parametrize(("measure", "partitions"), [("cosine", 1), ("jaccard", 3), ("msd", 3), ("pearson", 1)])
def test_the_similar_items_table_equals_the_oracle(small, measure, partitions):
    feedback = small.with_partitions(partitions).everything
    values = (
        dense(feedback, "rating", np.nan)
        if measure in ("msd", "pearson")
        else np.where(dense(feedback) == 1, 1, np.nan)
    )
    rows = SimilarItems.by_measure(feedback, Measure(measure=measure, shrinkage=3), 4).to_frame().toPandas()
    found = score_table(rows, "item_id", list(map(int, feedback.item_ids.to_pylist())), 4)
    np.testing.assert_allclose(found, top(dense_similarity(values.T, measure, shrinkage=3), 4), atol=1e-6)


def test_similar_items_by_vectors_are_the_nearest_by_cosine(shop_data):
    feedback = shop_data.training
    model = fit("signed_als", feedback)
    vectors = model.items.vectors / np.linalg.norm(model.items.vectors, axis=1, keepdims=True)
    rows = SimilarItems.by_model(feedback, model.items, 3).to_frame().toPandas()
    found = score_table(rows, "item_id", list(map(int, feedback.item_ids.to_pylist())), 3)
    np.testing.assert_allclose(found, top(vectors @ vectors.T - np.eye(len(vectors)), 3), atol=1e-5)


@pytest.mark.parametrize("kind", [ItemKnn, UserKnn])
def test_rejections_count_against_and_likes_for(small, kind):
    feedback = small.everything
    labels = dense(feedback)
    weights = dense_weights(feedback)
    votes = weights * ((labels == 1) - 2.0 * (labels == -1))
    if kind is ItemKnn:
        scores = votes @ dense_similarity(np.where(labels == 1, 1, np.nan).T, "cosine")
    else:
        scores = dense_similarity(np.where(labels == 1, weights, np.nan), "cosine") @ votes
    lists = lists_of(feedback, kind(k=100, negative_weight=2).fit(feedback, 0), k=3).query("source == 'model'")
    users = list(map(int, user_ids(feedback)))
    np.testing.assert_allclose(score_table(lists, "user_id", users, 3), top(scores * (labels == ABSENT), 3), atol=1e-5)


@pytest.mark.parametrize("name", ["item_knn", "ease"])
def test_because_names_the_likes_that_added_most(small, name):
    feedback = small.everything
    model, ids = fit(name, feedback), list(map(int, feedback.item_ids.to_pylist()))
    weights = (
        dense_similarity(np.where(dense(feedback) == 1, 1, np.nan).T, "cosine")
        if name == "item_knn"
        else model.items.weights[:, 0]
    )
    likes = feedback.to_frame().toPandas().query("label == 'positive'").set_index(["user_id", "item_id"])["confidence"]
    lists = lists_of(feedback, model, k=2, because=2).query("source == 'model'")
    assert len(lists) > 50
    for user, item, because in lists[["user_id", "item_id", "because"]].itertuples(index=False):
        strength = {liked: own * weights[ids.index(liked), ids.index(item)] for liked, own in likes[user].items()}
        assert [strength[int(reason)] for reason in because] == pytest.approx(
            [each for each in sorted(strength.values())[::-1][:2] if each > 0]
        )


def test_a_very_sparse_log_gets_advice(pack, small):
    log = pd.DataFrame({"user": range(300), "item": range(300), "event": "purchase", "time": 1})
    assert "try a factor model" in fit("item_knn", pack(log, shop_config()).everything).notes[0]
    assert not fit("item_knn", small.everything).notes


def test_sequences_follow_sessions_and_time_and_drop_refunded_items(pack):
    events = [("c", "one", 3), ("a", "one", 1), ("b", "one", 2), ("d", "two", 2), ("a", "two", 5)]
    log = pd.DataFrame(events, columns=["item", "basket", "time"]).assign(user="u", event="purchase")
    log = pd.concat([log, log.query("item == 'b'").assign(event="refund", time=9)])
    data = Item2Vec().sequences(pack(log, shop_config("input.columns.session=basket")).everything).read()
    assert sorted(own.tolist() for own in np.split(data.items, data.indptr[1:-1])) == [[0, 2], [3, 0]]
