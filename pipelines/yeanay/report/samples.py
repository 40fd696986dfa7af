"""A few users' lists beside their histories. No user id leaves the executors."""

from collections.abc import Iterable
from itertools import chain

from pyspark.sql import functions as F

from yeanay.common.settings import Record
from yeanay.config.sources import Items
from yeanay.feedback import Feedback
from yeanay.ingest.sources import read_lookup
from yeanay.scoring.ranking import Lists
from yeanay_udfs.ranking.samples import sample_users
from yeanay_udfs.runtime.arrays import Array

_USERS = 4


class Sample(Record):
    liked: list[str]
    rejected: list[str]
    recommended: list[str]
    liked_count: int
    rejected_count: int


def _titles(feedback: Feedback, source: Items, ids: Iterable[str]) -> dict[str, str]:
    items = read_lookup(feedback.executors, source, "items", feedback.id_rule)
    rows = items.where(F.col("item").isin(*ids) & F.col("title").isNotNull())
    return dict(map(tuple, rows.groupBy("item").agg(F.min("title")).collect()))


def pick_samples(lists: Lists, source: Items | None) -> list[Sample]:
    feedback = lists.feedback
    found = feedback.executors.map(sample_users, lists.blocks, feedback.pairs, wanted=_USERS)
    users = sorted(chain.from_iterable(found.each()), key=lambda user: -user.merit)[:_USERS]

    def ids(items: Array) -> list[str]:
        return list(feedback.item_ids.take(items).to_pylist())

    shown = {item for user in users for items in (user.liked, user.rejected, user.recommended) for item in ids(items)}
    titles = _titles(feedback, source, shown) if source and shown else {}

    def names(items: Array) -> list[str]:
        return [titles.get(item, item) for item in ids(items)]

    return [
        Sample(
            liked=names(user.liked),
            rejected=names(user.rejected),
            recommended=names(user.recommended),
            liked_count=user.liked_count,
            rejected_count=user.rejected_count,
        )
        for user in users
    ]
