"""Two models that link each item to a few others, and follow the links from a user's history."""

from typing import ClassVar, Literal

from pydantic import Field

from yeanay.feedback import Feedback
from yeanay.models.base import EvidenceModel, Fitted, Model, Progress, Range, no_progress
from yeanay.models.similarity import collect_neighbours, matrix_by_item
from yeanay_udfs.data.timelines import Evidence
from yeanay_udfs.models.graph import GraphModel
from yeanay_udfs.neighbours import links
from yeanay_udfs.neighbours.matrix import Matrix
from yeanay_udfs.runtime.blocks import Blocks, Numbers

_MOST_LINKS, _MOST_OTHER_LINKS, _FEWEST_LINKS = 300, 100, 20
# A large log gets fewer links: these bound their number times the items, and times the likes.
_MOST_STORED, _MOST_FOLLOWED = 10_000_000, 600_000_000
_RECENT_HORIZONS = 3


def _link_count(k: int | None, most: int, feedback: Feedback) -> int:
    affordable = min(_MOST_STORED // feedback.item_count, _MOST_FOLLOWED // max(feedback.label_counts["positive"], 1))
    return min(k or min(max(affordable, _FEWEST_LINKS), most), feedback.item_count)


def _histories_by_item(feedback: Feedback, kind: Evidence | Literal["recent_likes"]) -> Blocks[Matrix]:
    def transpose() -> Blocks[Matrix]:
        sent = feedback.executors.map(
            links.send_histories,
            feedback.pairs,
            evidence="likes" if kind == "recent_likes" else kind,
            scale=feedback.confidence_scale,
            since=feedback.latest - _RECENT_HORIZONS * feedback.horizon if kind == "recent_likes" else None,
            item_blocks=feedback.item_blocks,
        )
        return matrix_by_item(feedback, sent)

    return feedback.remember(("histories", kind), transpose)


class Neighbours(EvidenceModel):
    type: str = "neighbours"
    to: Evidence | Literal["recent_likes"] = "likes"
    """What the links lead to, among the items of the same people. Recent likes are those of the last 3 horizons."""
    k: int | None = Field(default=None, ge=1, le=1000)
    """Links from each item. Default: 300 from likes to likes and otherwise 100, and on a large log down to 20."""

    finds_similar_items: ClassVar = False
    search: ClassVar = {"k": Range(20, 500)}

    def _kinds(self) -> set[str]:
        return {self.of, self.to}

    def unmet_need(self, roles: set[str]) -> str | None:
        needs_times = self.to == "recent_likes" and "time" not in roles
        return "links to recent likes, which needs input.columns.time" if needs_times else None

    def fit(self, feedback: Feedback, seed: int, progress: Progress = no_progress) -> Fitted:
        k = _link_count(self.k, _MOST_LINKS if self._kinds() == {"likes"} else _MOST_OTHER_LINKS, feedback)
        sources = _histories_by_item(feedback, self.of)
        found = feedback.executors.map(links.link_by_users, sources, targets=_histories_by_item(feedback, self.to), k=k)
        model = GraphModel(
            *collect_neighbours(feedback, found, k),
            evidence=self.of,
            scale=feedback.confidence_scale,
            emphasis="recent",
            proposes=self.to != "dislikes",
            takes_two_steps=self.of == self.to != "dislikes",
        )
        return Fitted(model)


class NextItem(Model):
    type: str = "next_item"
    k: int | None = Field(default=None, ge=1, le=1000)
    """As for `neighbours`."""

    finds_similar_items: ClassVar = False
    search: ClassVar = {"k": Range(20, 500)}

    def unmet_need(self, roles: set[str]) -> str | None:
        return None if "time" in roles else "follows the order of events, which needs input.columns.time"

    def fit(self, feedback: Feedback, seed: int, progress: Progress = no_progress) -> Fitted:
        executors = feedback.executors
        k = _link_count(self.k, _MOST_OTHER_LINKS, feedback)
        count = feedback.item_blocks
        sent = executors.map(links.send_steps, feedback.pairs, item_blocks=count)
        likes = executors.share(feedback.item_likes)
        with executors.exchange(sent, count) as shares:
            found = executors.map(links.link_by_steps, Numbers.up_to(count), shares, likes, item_blocks=count, k=k)
        executors.release(sent, likes)
        model = GraphModel(
            *collect_neighbours(feedback, found, k),
            evidence="likes",
            scale=feedback.confidence_scale,
            emphasis="last",
            proposes=True,
            takes_two_steps=False,
        )
        return Fitted(model)
