"""`python -m yeanay.commands.prepare`: fetches Delta's JARs and compiles the common kernels ahead of the first run."""

import sys
import tempfile
from itertools import count
from typing import TypeVar

import numpy as np
import pyarrow as pa

from yeanay.common.errors import YeanayError
from yeanay.models.bpr import Bpr
from yeanay.models.risk import Risk
from yeanay.models.signed_als import SignedAls
from yeanay.spark.delta_jars import delta_jars
from yeanay_udfs.data.catalogue import Catalogue
from yeanay_udfs.data.events import pack_events
from yeanay_udfs.data.feedback import Numbering, Rules, resolve_pairs
from yeanay_udfs.data.pairs import Pairs
from yeanay_udfs.data.splits import ALL_PARTS, Cuts, split_events
from yeanay_udfs.data.weights import EQUAL, Weighting
from yeanay_udfs.metrics.at_k import measure_block
from yeanay_udfs.models import bpr, graph_filter, risk, sgd, weighted_als
from yeanay_udfs.models.graph import GraphModel
from yeanay_udfs.models.learned_blend import NO_WEIGHTS, LearnedBlendModel
from yeanay_udfs.models.popularity import PopularityModel
from yeanay_udfs.models.sampling import make_histories
from yeanay_udfs.neighbours import similarity
from yeanay_udfs.neighbours.matrix import user_matrix
from yeanay_udfs.neighbours.nearest import nearest
from yeanay_udfs.ranking.examples import make_examples
from yeanay_udfs.ranking.learning import learn_weights
from yeanay_udfs.ranking.sides import ItemSide, Plan, UserSide
from yeanay_udfs.runtime.blocks import Blocks
from yeanay_udfs.runtime.records import write_record

Content = TypeVar("Content")
_ITEM_IDS = pa.array(["a", "b"], pa.large_string())
_SEED = np.uint64(0)
_CATALOGUE = Catalogue(
    item_ids=_ITEM_IDS,
    positives=np.ones(2, np.int64),
    popularity=np.ones(2, np.float32),
    popular_order=np.arange(2, dtype=np.int32),
    blocked=np.zeros(2, bool),
    novelty=np.ones(2),
    in_tail=np.ones(2, np.int8),
)


class _Scratch:
    """numba compiles anew for read-only arrays, and those are what a task reads. So inputs pass through a file."""

    def __init__(self, folder: str) -> None:
        self._folder = folder
        self._numbers = count()

    def blocks(self, record: Content) -> Blocks[Content]:
        number = next(self._numbers)
        blocks: Blocks[Content] = Blocks(self._folder, (number,))
        write_record(blocks.path(number), record)
        return blocks

    def stored(self, record: Content) -> Content:
        return next(self.blocks(record).each())


def _label(scratch: _Scratch) -> Pairs:
    """One user, who likes two items."""
    rows = pa.table({"user_id": ["u", "u"], "item_id": _ITEM_IDS, "rule": pa.array([0, 0], pa.int8()), "time": [1, 2]})
    events, _ = scratch.stored(pack_events(rows, as_of=2))
    split_events(events, by="random", cuts=Cuts(0.8, 0.9), seed=_SEED)
    rules = Rules(np.ones(1, np.int8), np.zeros(1, bool), np.ones(1, np.float32), 10.0, 0.0, 2)
    pairs, _ = scratch.stored(resolve_pairs(events, None, Numbering(_ITEM_IDS), part=ALL_PARTS, rules=rules))
    return pairs


def _start(rank: int) -> tuple[sgd.Parameters, sgd.Parameters]:
    """The user and the items. Kernels with vectors are compiled for each rank."""
    return sgd.start_parameters(1, rank, 0), sgd.start_parameters(2, rank, 0)


def _train(scratch: _Scratch, pairs: Pairs) -> None:
    histories = scratch.stored(make_histories(pairs, weighting=Weighting()))
    bpr.epoch(histories, *_start(Bpr().rank), _SEED, Bpr().kernel_settings())
    rank = SignedAls().rank
    observed = scratch.stored(weighted_als.Objective(Weighting(), 1.0, 1.0, -1.0).observed(pairs))
    weighted_als.solve(observed, None, _start(rank)[1], np.eye(rank), weighted_als.Settings(1.0, 1))
    matrix = scratch.blocks(user_matrix(0, pairs, kind="positives", scale=EQUAL, offsets={0: 0}))
    nearest(next(matrix.each()), matrix=matrix, settings=similarity.Settings(0, True, 1, 0.0), k=1, blocked=None)


def _rank_with_caution(scratch: _Scratch, pairs: Pairs) -> None:
    users, items = _start(Risk().rank)
    settings = risk.Settings(0.1, 0.1, 0.0, 0.0, 0.0, 0.0)
    risk.epoch(pairs, users, items, _SEED, settings)
    model = risk.RiskModel(items.vectors[0], items.biases[0], settings, 1)
    state = scratch.stored(risk.finish_users(users))
    item_side = scratch.stored(ItemSide(_CATALOGUE, model, model))
    plan = Plan(k=1, excluded_labels=(), cautions=(0.0, 1.0), candidates=2)
    measure_block(UserSide(pairs, state, state), item_side, (pairs,), plan=plan, ks=(1,), auc_share=1.0)


def _blend(scratch: _Scratch, pairs: Pairs) -> None:
    ones = np.ones((2, 1), np.float32)
    graph_filter.gram_product(
        scratch.stored(graph_filter.normalise(pairs, np.ones(2), evidence="likes", scale=1)), ones
    )
    members = {
        "graph": GraphModel(np.array([[1], [0]], np.int32), ones, "likes", 1.0, "recent", True, True),
        "filter": graph_filter.GraphFilterModel(ones, ones[:, 0], "likes", 1.0),
        "factors": PopularityModel(ones[:, 0]),
    }
    model = LearnedBlendModel(tuple(members.values()), tuple(members), NO_WEIGHTS)
    items = scratch.stored(ItemSide(_CATALOGUE, model))
    plan = Plan(k=1, excluded_labels=())
    examples = make_examples(UserSide(pairs), items, pairs, plan=plan, negatives=True, share=1, most_rows=2, seed=_SEED)
    learn_weights(examples, {})


def compile_kernels() -> None:
    with tempfile.TemporaryDirectory() as folder:
        scratch = _Scratch(folder)
        pairs = _label(scratch)
        _train(scratch, pairs)
        _rank_with_caution(scratch, pairs)
        _blend(scratch, pairs)


if __name__ == "__main__":
    compile_kernels()
    try:
        delta_jars({})
    except YeanayError as error:
        sys.exit(f"yeanay: {error}")
