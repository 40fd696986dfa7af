"""The engine's kernels against dense NumPy, at any number of blocks."""

import tempfile

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from oracles import dense_similarity
from yeanay_udfs.neighbours import similarity
from yeanay_udfs.neighbours.matrix import make_matrix
from yeanay_udfs.neighbours.nearest import nearest
from yeanay_udfs.neighbours.voting import Voting, vote
from yeanay_udfs.runtime.arrays import starts_of
from yeanay_udfs.runtime.blocks import Blocks
from yeanay_udfs.runtime.records import write_record

cases = st.fixed_dictionaries(
    {
        "seed": st.integers(0, 9999),
        "measure": st.sampled_from(similarity.MEASURES),
        "is_binary": st.booleans(),
        "blocks": st.sampled_from([1, 2, 3, 7]),
        "min_support": st.integers(1, 3),
        "shrinkage": st.sampled_from([0.0, 2.5]),
        "density": st.sampled_from([0.05, 0.3, 0.9]),
    }
)


def build(case, folder):
    random = np.random.default_rng(case["seed"])
    levels = [1] if case["is_binary"] else [-1, 1] if case["measure"] == "jaccard" else [-1, 0, 1, 2.5, 5]
    values = np.where(random.random((30, 12)) < case["density"], random.choice(levels, (30, 12)), np.nan)
    values[0, :], values[:, 0] = (1, np.where(random.random(30) < case["density"] + 0.1, 1, np.nan))
    matrix = Blocks(folder, tuple(range(case["blocks"])))
    for block in matrix.numbers:
        numbers = np.arange(block, len(values), case["blocks"])
        rows, columns = np.nonzero(~np.isnan(values[numbers]))
        own = starts_of(rows, len(numbers)), columns, values[numbers][rows, columns].astype(np.float32)
        write_record(matrix.path(block), make_matrix(*own, numbers, numbers))
    measure = similarity.MEASURES.index(case["measure"])
    settings = similarity.Settings(measure, case["is_binary"], case["min_support"], case["shrinkage"])
    return values, matrix, settings, dense_similarity(values, case["measure"], case["min_support"], case["shrinkage"])


@given(cases, st.sampled_from([0, 0.4]))
def test_neighbours_equal_the_dense_oracle(case, blocked_share):
    with tempfile.TemporaryDirectory() as folder:
        _, matrix, settings, expected = build(case, folder)
        blocked = np.random.default_rng(case["seed"]).random(len(expected)) < blocked_share
        expected[:, blocked] = 0
        for block in matrix.numbers:
            found = nearest(matrix.read(block), matrix=matrix, settings=settings, k=5, blocked=blocked)
            for row, neighbours, scores in zip(expected[block :: case["blocks"]], *found, strict=True):
                np.testing.assert_allclose(scores, np.maximum(np.sort(row)[::-1][:5], 0), atol=1e-6)
                np.testing.assert_allclose(scores[neighbours >= 0], row[neighbours[neighbours >= 0]], atol=1e-6)
                assert (np.diff(neighbours)[(np.diff(scores) == 0) & (scores[1:] > 0)] > 0).all()


@given(cases, st.booleans())
def test_predictions_come_from_the_nearest_who_have_a_value(case, is_centred):
    with tempfile.TemporaryDirectory() as folder:
        values, matrix, settings, similarities = build(case, folder)
        own = np.arange(0, len(values), case["blocks"])
        rows, columns = np.indices((len(own), 12)).reshape(2, -1)
        found = vote(0, rows, columns, Voting(matrix, matrix, settings, 3, is_centred))
    means = np.nansum(values, axis=1) / np.maximum((~np.isnan(values)).sum(axis=1), 1) * is_centred
    for row, column, prediction in zip(own[rows], columns, found, strict=True):
        weights = np.where(np.isnan(values[:, column]), 0, similarities[row].round(6))
        voters = [voter for voter in np.argsort(-weights, kind="stable")[:3] if weights[voter] > 0]
        expected = (
            means[row] + np.average((values[:, column] - means)[voters], weights=weights[voters]) if voters else np.nan
        )
        np.testing.assert_allclose(prediction, expected, atol=1e-4)
