import numpy as np
import pytest

from support import ABSENT, as_pairs, frozen
from yeanay_udfs.data.weights import Weighting
from yeanay_udfs.models import bpr, sgd
from yeanay_udfs.models.sampling import draw_samples, make_histories, make_sampler
from yeanay_udfs.native.jit import kernel

SETTINGS = bpr.Settings(0.3, 0.05, 1, 1, 1.0, 1.0, True)
DRAW_SAMPLES = kernel(draw_samples)


def one_epoch(labels, settings=SETTINGS, weight=1.0):
    pairs = as_pairs(np.array(labels), confidence=weight)
    data = frozen(make_histories(pairs, weighting=Weighting(negatives=True)))
    before = sgd.start_parameters(len(labels), 4, 1), sgd.start_parameters(len(labels[0]), 4, 2)
    users, items = (side.apply(np.copy) for side in before)
    _, samples = bpr.epoch(data, users, items, np.uint64(7), settings)
    return before, (users, items), samples


@pytest.mark.parametrize("labels", [[1, ABSENT], [ABSENT, -1], [1, -1]], ids=["i>j", "j>k", "i>k"])
def test_each_kind_of_pair_takes_one_weighted_gradient_step(labels):
    # With two items, each user can have just one kind of pair, and item 0 is the better one.
    (users, items), (new_users, new_items), samples = one_epoch([labels], weight=2.0)
    p, (better, worse) = users.vectors[0][0], items.vectors[0]
    z = 2 / (1 + np.exp(p @ (better - worse)))
    rate = 0.3 / np.sqrt(1 + z * z + 1e-3)
    assert samples == 1
    assert new_users.vectors[0][0] == pytest.approx(p + rate * (z * (better - worse) - 0.05 * p), abs=1e-6)
    assert new_items.vectors[0][0] == pytest.approx(better + rate * (z * p - 0.05 * better), abs=1e-6)
    assert new_items.vectors[0][1] == pytest.approx(worse + rate * (-z * p - 0.05 * worse), abs=1e-6)
    assert new_items.biases[0] == pytest.approx([rate * z, -rate * z], abs=1e-6)


@pytest.mark.parametrize(
    ("labels", "samples"),
    [([ABSENT] * 50, 0), ([1] * 50, 0), ([-1] * 50, 0), ([1] * 49 + [ABSENT], 49), ([-1] * 9 + [ABSENT] * 41, 9)],
)
def test_extreme_users_get_the_pairs_that_exist(labels, samples):
    _, (users, _), drawn = one_epoch([labels])
    assert drawn == samples
    assert np.isfinite(users.vectors[0]).all()


@pytest.mark.parametrize("liked_count", [10, 90])
def test_unseen_items_are_drawn_evenly_and_never_from_the_history(liked_count):
    liked, rejected = np.arange(liked_count, dtype=np.int32), np.array([99], np.int32)
    frozen((liked, rejected))
    sampler = make_sampler(100, 30_000, candidates=2)
    DRAW_SAMPLES(sampler, 0, liked, rejected, (20_000, 6_000, 4_000), np.uint64(1))
    samples = sampler.samples
    has_liked, has_rejected = samples[:, 0] >= 0, samples[:, 1] >= 0
    assert [(~has_rejected).sum(), (has_liked & has_rejected).sum(), (~has_liked).sum()] == [20_000, 6_000, 4_000]
    counts = np.bincount(samples[~has_rejected, 2:].ravel(), minlength=100)
    assert np.flatnonzero(counts).tolist() == list(range(liked_count, 99))
    assert counts[liked_count:99] == pytest.approx(40_000 / (99 - liked_count), rel=0.2)


@pytest.mark.parametrize("liked_count", [1, 2, 64, 97])
def test_each_like_meets_an_unseen_item_once_an_epoch(liked_count):
    liked, rejected = np.arange(liked_count, dtype=np.int32), np.array([99], np.int32)
    frozen((liked, rejected))
    sampler = make_sampler(100, liked_count + 9, candidates=1)
    DRAW_SAMPLES(sampler, 0, liked, rejected, (liked_count, 5, 4), np.uint64(1))
    samples = sampler.samples
    assert sorted(samples[samples[:, 1] < 0, 0]) == list(range(liked_count))


def test_hard_sampling_trains_against_the_highest_scoring_candidate():
    (users, items), (_, new_items), _ = one_epoch([[1] + [ABSENT] * 5], SETTINGS._replace(candidates=100))
    assert np.flatnonzero(new_items.biases[0] < 0).tolist() == [
        1 + np.argmax(items.vectors[0][1:] @ users.vectors[0][0])
    ]


def test_the_merge_damps_a_row_by_the_blocks_that_worked_on_it_however_they_are_summed():
    start = sgd.Parameters((), (np.zeros(3, np.float32),), np.ones(3, np.float32))

    def merged(merging):
        moves = np.array([[1, 1, 0], [1, 0, 0], [1, 0, 0], [1, 0, 0]], np.float32)
        changes = [sgd.find_change(start, sgd.Parameters((), (move,), 1 + move), merging, 1, 0, 1) for move in moves]
        return sgd.merge_changes(start, [sgd.sum_changes(changes[:3], item_count=3), changes[3]], merging).items

    assert merged(sgd.Merging(0.5)).biases[0].tolist() == [4 / 2, 1, 0]
    assert merged(sgd.Merging(0.5)).steps.tolist() == [5, 2, 1]
    # Where each of the four blocks went all the way to the optimum, the merge goes one and a half times as far.
    assert merged(sgd.Merging(0.5, (99, 99))).biases[0].tolist() == [1.5, 1, 0]
