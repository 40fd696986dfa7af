"""Finds each user's best items exactly, for a model that can score the whole catalogue."""

from collections.abc import Callable
from typing import Any

import numpy as np

from yeanay_udfs.data.catalogue import Catalogue
from yeanay_udfs.data.pairs import Pairs
from yeanay_udfs.models.base import ItemModel, Product
from yeanay_udfs.native.keys import Best
from yeanay_udfs.ranking.candidates import Candidates
from yeanay_udfs.ranking.tiles import HEIGHT, WIDTH, Tiles
from yeanay_udfs.runtime.arrays import POSITIVE, Array, Csr, batches

_SCORE_BYTES = 16 * 2**20  # the most that is held at once
_SAMPLE_USERS = 2000
# show(some users' rows, their scores for all items, which of them the model has no list for)
Show = Callable[[Array, Array, Array], None]


def dense_batch_size(item_count: int) -> int:
    """How many users' scores for the whole catalogue are held at once."""
    return min(max(_SCORE_BYTES // (4 * item_count), 32), 512)


class Search:
    """It looks only at the items that the model knows, and shows the scores of those that have events."""

    def __init__(self, model: ItemModel[Any], catalogue: Catalogue) -> None:
        self._scorer = model.scorer()
        self._least_score, _ = model.score_scale()
        self._catalogue = catalogue
        self.item_count = catalogue.seen_count + model.new_item_count()
        self._blocked = np.flatnonzero(catalogue.blocked[: self.item_count])
        self._all_items = np.arange(self.item_count, dtype=np.int32)

    def _known(self, pairs: Pairs) -> Pairs:
        return pairs.only(pairs.items < self.item_count) if self.item_count < len(self._catalogue) else pairs

    def _score_all(self, found: Candidates, is_served: Array, pairs: Pairs, users: object, show: Show | None) -> None:
        """Offer the whole catalogue to each user."""
        size = min(dense_batch_size(len(self._all_items)), len(found.rows))
        buffer = np.empty((size, len(self._all_items)), np.float32)
        for positions in batches(np.flatnonzero(is_served | bool(show)), size):
            rows = found.rows[positions]
            scores = buffer[: len(positions)]
            self._scorer(pairs, users, rows, scores)
            scores[:, self._blocked] = -np.inf
            found.offer(scores, self._all_items, positions)
            if show:
                show(
                    rows,
                    np.ascontiguousarray(scores[:, : self._catalogue.seen_count]),
                    ~(is_served & found.is_placed)[positions],
                )

    def _tiles(self, rows: Array, users: object) -> Tiles | None:
        """Tiles, where scores can be bounded and are enough for that to pay."""
        is_large = len(rows) > HEIGHT and len(self._all_items) > WIDTH + len(self._blocked)
        if not (isinstance(self._scorer, Product) and is_large):
            return None
        sample = self._scorer.user_side(users, rows[:: 1 + len(rows) // _SAMPLE_USERS])
        sample = sample[sample.any(axis=1)]
        return Tiles(self._scorer.item_side, np.delete(self._all_items, self._blocked), sample) if len(sample) else None

    def finder(
        self, rows: Array, pairs: Pairs, users: object, excluded: Csr, depth: int, show: Show | None = None
    ) -> Callable[[Array], Best]:
        """A function from any batch of these rows to its lists. Someone who has liked nothing gets an empty one."""
        pairs = self._known(pairs)
        has_liked = pairs.count_by_user(POSITIVE) > 0
        tiles = None if show else self._tiles(rows, users)

        def find(batch: Array) -> Best:
            found = Candidates(batch, excluded, len(self._catalogue), self._least_score, depth)
            if tiles and isinstance(self._scorer, Product):
                tiles.search(found, np.flatnonzero(has_liked[batch]), self._scorer.user_side(users, batch))
            else:
                self._score_all(found, has_liked[batch], pairs, users, show)
            return found.best(has_liked[batch])

        return find

    def scores_of(self, pairs: Pairs, users: object, rows: Array, positions: Array, items: Array) -> Array:
        """The scores of some pairs, whose users are given by their ascending positions in `rows`."""
        if isinstance(self._scorer, Product):
            return self._scorer.of_pairs(users, rows, positions, items)
        scores = np.empty(len(items), np.float32)
        pairs = self._known(pairs)
        for some in batches(np.arange(len(rows)), dense_batch_size(len(self._all_items))):
            dense = np.empty((len(some), len(self._all_items)), np.float32)
            self._scorer(pairs, users, rows[some], dense)
            own = slice(*np.searchsorted(positions, [some[0], some[-1] + 1]))
            scores[own] = dense[positions[own] - some[0], items[own]]
        return scores
