"""`python -m yeanay.commands.prepare`: fetches Delta's JARs and compiles the common kernels ahead of the first run."""

import sys
import tempfile

import numpy as np
import pyarrow as pa

from yeanay.common.errors import YeanayError
from yeanay.models.bpr import Bpr
from yeanay.models.risk import Risk
from yeanay.models.signed_als import SignedAls
from yeanay.spark.delta_jars import delta_jars
from yeanay_udfs.data import events, feedback
from yeanay_udfs.metrics import at_k as metrics
from yeanay_udfs.models import bpr, risk, sgd, weighted_als
from yeanay_udfs.neighbours import similarity
from yeanay_udfs.neighbours.matrix import user_matrix
from yeanay_udfs.ranking import topk
from yeanay_udfs.runtime import storage
from yeanay_udfs.runtime.arrays import Arrays
from yeanay_udfs.runtime.tasks import Blocks


def _stored(arrays: Arrays) -> Arrays:
    """numba compiles anew for read-only arrays, and those are what a task reads."""
    for array in arrays.values():
        if isinstance(array, np.ndarray):
            array.flags.writeable = False
    return arrays


def _start(rank: int) -> tuple[Arrays, Arrays]:
    """One user and two items. Training kernels are compiled for each rank."""
    return sgd.start_vectors(1, rank, 0), sgd.start_vectors(2, rank, 0)


def compile_kernels() -> None:
    rows = pa.table({"user_id": ["u", "u"], "item_id": ["a", "b"], "rule": pa.array([0, 0], pa.int8()), "time": [1, 2]})
    block, seed = _stored(events.pack_events(0, rows, as_of=2)), np.uint64(0)
    events.split_events(0, block, by="random", cuts=(0.8, 0.9), seed=seed)
    rules = feedback.Rules(np.ones(1, np.int8), np.zeros(1, bool), np.ones(1, np.float32), 10.0, 0.0, 2)
    pairs = _stored(feedback.resolve_pairs(0, block, {}, block, part=feedback.ALL_PARTS, rules=rules))
    users, items = _start(Bpr().rank)
    data = _stored(bpr.prepare(0, pairs, {"weight": np.ones(2, np.float32)}, scale=1.0))
    bpr.epoch(data, users, items, seed, bpr.Settings(0.1, 0.1, 1, 1, 1.0, 1.0, True))
    risk.epoch(pairs, *_start(Risk().rank), seed, risk.Settings(0.1, 0.1, 0.0, 0.0, 0.0, 0.0))
    signs = {"alpha": 1.0, "negative_weight": 1.0, "negative_target": -1.0}
    data = _stored(weighted_als.prepare(0, pairs, {"weight": np.ones(2, np.float32)}, **signs, item_blocks=1))
    rank = SignedAls().rank
    weighted_als.solve(data, {}, _start(rank)[1], np.eye(rank), weighted_als.Settings(1.0, 1))
    with tempfile.TemporaryDirectory() as folder:
        matrix, cosine = Blocks(folder, (0,)), similarity.Settings(0, True, 1, 0.0)
        storage.write_arrays(matrix.path(0), user_matrix(0, pairs, kind="positives", offsets={0: 0}))
        similarity.nearest(0, matrix.read(), matrix=matrix, settings=cosine, k=1, blocked=None)
    catalogue = {"popularity": np.ones(2, np.float32), "popular_order": np.arange(2, dtype=np.int32)}
    catalogue |= {"blocked": np.zeros(2, bool), "novelty": np.ones(2), "in_tail": np.ones(2, np.int8)}
    model, plan = (_stored(users), _stored(items)), topk.Plan("factors", 1, (), (0.0, 1.0), 2)
    metrics.measure_block(0, pairs, _stored(catalogue), *model, *model, pairs, plan=plan, ks=(1,), with_auc=True)


if __name__ == "__main__":
    compile_kernels()
    try:
        delta_jars({})
    except YeanayError as error:
        sys.exit(f"yeanay: {error}")
