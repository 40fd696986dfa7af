"""A few users' lists beside their histories. No user id leaves the executors."""

from itertools import chain

from yeanay.common.settings import Record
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


def pick_samples(lists: Lists) -> list[Sample]:
    feedback = lists.feedback
    found = feedback.executors.map(sample_users, lists.blocks, feedback.pairs, wanted=_USERS)
    users = sorted(chain.from_iterable(found.each()), key=lambda user: -user.merit)[:_USERS]

    def names(items: Array) -> list[str]:
        ids = feedback.all_item_ids.take(items)
        return feedback.item_table.titles(ids) if feedback.item_table else list(ids.to_pylist())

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
