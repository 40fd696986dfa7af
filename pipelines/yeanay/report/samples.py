"""A few users' lists beside their histories. No user id leaves the executors."""

from collections.abc import Iterable

from pyspark.sql import functions as F

from yeanay.common.settings import Record
from yeanay.config.sources import Items
from yeanay.ingest.sources import read_lookup
from yeanay.scoring.ranking import Lists
from yeanay.spark.executors import Executors
from yeanay_udfs.ranking.samples import sample_users

_USERS = 4


class Sample(Record):
    liked: list[str]
    rejected: list[str]
    recommended: list[str]
    liked_count: int
    rejected_count: int


def _titles(executors: Executors, source: Items, ids: Iterable[str]) -> dict[str, str]:
    rows = read_lookup(executors, source, "items").where(F.col("item").isin(*ids) & F.col("title").isNotNull())
    return dict(map(tuple, rows.groupBy("item").agg(F.min("title")).collect()))


def pick_samples(lists: Lists, source: Items | None) -> list[Sample]:
    feedback = lists.feedback
    found = feedback.executors.map(sample_users, lists.blocks, feedback.pairs, wanted=_USERS)
    users = []
    for arrays in found.each():
        for row, merit in enumerate(arrays["merit"]):
            numbers = {kind: arrays[kind][row] for kind in ("liked", "rejected", "recommended")}
            ids = {kind: feedback.item_ids.take(own[own >= 0]).to_pylist() for kind, own in numbers.items()}
            users.append((merit, ids, arrays["counts"][row]))
    users = sorted(users, key=lambda user: -user[0])[:_USERS]
    shown = {item for _, ids, _ in users for own in ids.values() for item in own}
    titles = _titles(feedback.executors, source, shown) if source and shown else {}
    return [
        Sample(
            **{kind: [titles.get(item, item) for item in own] for kind, own in ids.items()},
            liked_count=liked,
            rejected_count=rejected,
        )
        for _, ids, (liked, rejected) in users
    ]
