"""Helpers that tests share."""

import contextlib
import os
import signal
import socket
import subprocess
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
from deltalake import DeltaTable

from yeanay.config.loading import load_config
from yeanay_udfs.data.catalogue import Catalogue
from yeanay_udfs.data.pairs import Pairs
from yeanay_udfs.models.factors import FactorModel, UserVectors
from yeanay_udfs.native.randomness import hash_ids
from yeanay_udfs.runtime.records import field_names

ROOT = Path(__file__).parent.parent
ABSENT = 9
SHOP = {
    "name": "shop",
    "input": {"path": "log.csv", "columns": {"user": "user", "item": "item", "event": "event", "time": "time"}},
    "labels": [
        {"event": "purchase", "label": "positive"},
        {"event": "refund", "label": "negative"},
        {"event": "view", "label": "unknown"},
    ],
    "models": {"bpr": {"rank": 8, "epochs": 3}},
    "recommend": {"caution": 0},
}


def shop_config(*overrides):
    return load_config(SHOP, overrides)


def read_table(warehouse, name):
    """Through delta-rs, so that every test also shows that other readers can open the table."""
    return DeltaTable(f"{warehouse}/{name}").to_pyarrow_table().to_pandas()


def frozen(record):
    """With every array in it read-only, as a kernel gets them from storage."""
    if isinstance(record, np.ndarray):
        record.flags.writeable = False
    for part in record if isinstance(record, tuple) else (getattr(record, name) for name in field_names(type(record))):
        frozen(part)
    return record


def random_labels(random, users, items, density=0.4):
    """A dense matrix of 1, 0 and -1, and ABSENT where there is no pair."""
    labels = random.choice([1, 1, 0, -1], (users, items))
    return np.where(random.random((users, items)) < density, labels, ABSENT)


def as_pairs(labels, ratings=None, confidence=1.0, times=None):
    """The block that holds a dense matrix of labels."""
    users, items = np.nonzero(labels != ABSENT)
    ids = pa.array([f"u{user:04}" for user in range(len(labels))], pa.large_string())
    pairs = Pairs(
        indptr=np.searchsorted(users, np.arange(len(labels) + 1)),
        items=items.astype(np.int32),
        label=labels[users, items].astype(np.int8),
        confidence=np.broadcast_to(confidence, labels.shape)[users, items].astype(np.float32),
        weak=np.zeros(len(users), bool),
        rating=np.empty(0, np.float32) if ratings is None else ratings[users, items].astype(np.float32),
        time=np.empty(0, np.int64) if times is None else times[users, items].astype(np.int64),
        user_ids=ids,
        user_hash=hash_ids(ids),
    )
    return frozen(pairs)


def as_catalogue(popularity, blocked=None):
    popularity = np.asarray(popularity, np.float32)
    blocked = np.zeros(len(popularity), bool) if blocked is None else np.array(blocked)
    order = np.argsort(-popularity, kind="stable").astype(np.int32)
    catalogue = Catalogue(
        item_ids=pa.array(map(str, range(len(popularity))), pa.large_string()),
        positives=popularity.astype(np.int64),
        popularity=popularity,
        popular_order=order[~blocked[order]],
        blocked=blocked,
        novelty=np.arange(len(popularity), dtype=np.float64),
        in_tail=(np.arange(len(popularity)) % 2).astype(np.int8),
    )
    return frozen(catalogue)


def as_factors(scores):
    """User state and a model whose product is exactly these scores."""
    scores = np.asarray(scores, np.float32)
    return frozen(UserVectors(np.eye(len(scores), dtype=np.float32))), frozen(FactorModel(scores.T.copy()))


def dense(feedback, column="label", absent=ABSENT):
    """A Feedback's pairs as one matrix, with the users in block order."""
    parts = []
    for pairs in feedback.pairs.each():
        matrix = np.full((pairs.user_count, feedback.item_count), absent, np.float64)
        matrix[pairs.users(), pairs.items] = getattr(pairs, column)
        parts.append(matrix)
    return np.concatenate(parts)


def dense_weights(feedback):
    """Each pair's confidence over the likes' mean; 1 for an unknown pair, and 0 where there is none."""
    labels, confidence = dense(feedback), dense(feedback, "confidence", 0)
    return np.where(labels == 0, 1, confidence / confidence[labels == 1].mean())


def user_ids(feedback):
    return [user for pairs in feedback.pairs.each() for user in pairs.user_ids.to_pylist()]


def user_state(fitted):
    return np.concatenate([users.vectors for users in fitted.users.each()])


def sorted_lists(frame):
    return frame.drop(columns="run_id", errors="ignore").sort_values(["user_id", "rank"], ignore_index=True)


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def wait_until(condition, what, seconds=180):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.02)


def kill_group(process):
    with contextlib.suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)
    process.wait()


@contextlib.contextmanager
def running(command, port=None, **options):
    """A process with all its children, once it listens on the loopback port."""

    def is_listening():
        assert process.poll() is None, f"{command} ended"
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    process = subprocess.Popen(command, start_new_session=True, **{"stdout": subprocess.DEVNULL} | options)
    try:
        if port:
            wait_until(is_listening, command)
        yield process
    finally:
        kill_group(process)
