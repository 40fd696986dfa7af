"""Sparse products and the links built with them, against dense NumPy."""

import numpy as np
import pytest
import scipy.sparse
from hypothesis import given
from hypothesis import strategies as st

from support import as_pairs, frozen, random_labels
from yeanay_udfs.data.timelines import LONGEST_HISTORY, make_timeline
from yeanay_udfs.native.keys import read_keys
from yeanay_udfs.neighbours import links
from yeanay_udfs.neighbours.matrix import item_matrix
from yeanay_udfs.neighbours.products import best_of_product
from yeanay_udfs.runtime.arrays import Csr
from yeanay_udfs.runtime.blocks import Blocks
from yeanay_udfs.runtime.records import write_record


def as_csr(dense):
    sparse = scipy.sparse.csr_array(dense)
    return Csr.of(sparse.indptr, sparse.indices, sparse.data)


def as_dense(items, scores, width):
    dense = np.zeros((len(items), width + 1))
    np.put_along_axis(dense, items, scores, axis=1)
    return dense[:, :width]


@given(st.integers(0, 10**6), st.integers(1, 12))
def test_the_best_of_a_product_are_those_of_the_dense_product(seed, depth):
    random = np.random.default_rng(seed)
    left, right = (random.integers(1, 4, shape) * (random.random(shape) < 0.3) for shape in ((7, 9), (9, 60)))
    closed = random.random((7, 60)) < 0.2
    scales = random.integers(0, 3, 60)
    product = left @ right * scales * ~closed
    order = np.argsort(-product, kind="stable")[:, :depth]
    scores = np.take_along_axis(product, order, axis=1)
    best = read_keys(best_of_product(as_csr(left), as_csr(right), as_csr(closed), scales, depth))
    np.testing.assert_array_equal(best.items, np.where(scores > 0, order, -1))
    np.testing.assert_array_equal(best.scores, scores)


@pytest.mark.parametrize("item_blocks", [1, 3])
def test_links_by_users_are_normalised_counts(item_blocks, tmp_path):
    labels = random_labels(np.random.default_rng(0), 40, 17)

    def by_item(evidence):
        settings = {"evidence": evidence, "scale": 1.0, "since": None, "item_blocks": item_blocks}
        sent = [links.send_histories(as_pairs(part), **settings) for part in np.array_split(labels, 2)]
        (tmp_path / evidence).mkdir()
        blocks = Blocks(str(tmp_path / evidence), tuple(range(item_blocks)))
        for block in blocks.numbers:
            shares = [outbox.messages[block] for outbox in sent]
            write_record(blocks.path(block), item_matrix(block, shares, item_count=17, item_blocks=item_blocks))
        return blocks

    def normalised(ones):
        return ones / (ones.sum(axis=1, keepdims=True) + 1) ** 0.25 / (ones.sum(axis=0) + 1) ** 0.5

    expected = normalised(labels == -1).T @ normalised(labels == 1) * (1 - np.eye(17))
    targets = by_item("likes")
    for block, own in enumerate(by_item("dislikes").each()):
        found = links.link_by_users(own, targets=targets, k=17)
        np.testing.assert_allclose(as_dense(*found, 17), expected[block::item_blocks], rtol=1e-5)


def test_links_by_steps_count_what_followed_within_six():
    random = np.random.default_rng(1)
    labels = random_labels(random, 30, 25, density=0.8)
    times = random.permuted(np.tile(np.arange(25), (30, 1)), axis=1)
    counts = np.zeros((25, 25))
    for own_labels, own_times in zip(labels, times, strict=True):
        sequence = [item for item in np.argsort(own_times) if own_labels[item] == 1]
        for step in range(1, 7):
            counts[sequence[:-step], sequence[step:]] += 0.5 ** (step / 1.5)
    likes = (labels == 1).sum(axis=0)
    expected = counts * np.outer((likes + 1) ** -0.6, (likes + 1) ** -0.3)
    sent = frozen(links.send_steps(as_pairs(labels, times=times), item_blocks=2))
    for block, share in sent.messages.items():
        found = links.link_by_steps(block, [share], likes, item_blocks=2, k=25)
        np.testing.assert_allclose(as_dense(*found, 25), expected[block::2], rtol=1e-5)


def test_a_timeline_keeps_the_latest_and_a_basket_shares_its_step():
    size = LONGEST_HISTORY + 5
    times = np.minimum(np.arange(size), size - 3)[None]
    timeline = make_timeline(as_pairs(np.ones((1, size), int), times=times), "likes", 1.0)
    assert sorted(timeline.items) == list(range(5, size))
    assert timeline.steps[:5].tolist() == [0, 0, 0, 3, 4]
