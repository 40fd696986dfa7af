"""What a blend learns from: some users' candidates at a rehearsal's cut, and what the users then did with them."""

from dataclasses import replace
from typing import Literal, NamedTuple

import numpy as np

from yeanay_udfs.data.catalogue import Catalogue
from yeanay_udfs.data.pairs import Pairs, Selection, pair_keys
from yeanay_udfs.data.splits import user_draws
from yeanay_udfs.models.learned_blend import LearnedBlendModel
from yeanay_udfs.native.randomness import hash_ids
from yeanay_udfs.ranking.shortlists import Described, Shortlister
from yeanay_udfs.ranking.sides import ItemSide, Plan, UserSide, excluded_items
from yeanay_udfs.runtime.arrays import POSITIVE, UNKNOWN, Array, find_sorted, starts_after

# Which items a rehearsal ranks as if they had no events: none, some of the less liked half among the other items, or
# some of all and nothing beside them.
Hiding = Literal["none", "rare", "alone"]
_HIDDEN_SHARE = 0.2


class Examples(NamedTuple):
    """The candidates of users who liked or rejected one of them, user after user."""

    names: tuple[str, ...]
    signals: Array  # [candidates, names]
    labels: Array
    multiples: Array  # how many candidates each stands for
    sizes: Array  # by user
    contexts: Array  # by user


def _sample(described: Described, labels: Array, draws: Array, most_rows: int) -> Examples:
    """Keep every liked or rejected candidate, and a random sample of the rest."""
    users = described.shortlists.users
    user_count = len(described.rows)
    shares = np.minimum(most_rows / np.maximum(np.diff(described.shortlists.indptr), 1), 1)[users]
    is_judged = labels != UNKNOWN
    is_telling = np.bincount(users[is_judged], minlength=user_count) > 0
    kept = np.flatnonzero(is_telling[users] & (is_judged | (draws < shares)))
    return Examples(
        names=tuple(described.signals),
        signals=np.array([values[kept] for values in described.signals.values()], np.float32).T,
        labels=labels[kept],
        multiples=np.where(is_judged, 1, 1 / shares)[kept].astype(np.float32),
        sizes=np.bincount(users[kept], minlength=user_count)[is_telling],
        contexts=described.contexts[is_telling],
    )


def join_examples(parts: list[Examples]) -> Examples | None:
    """With the signals that all the parts have. None if they hold no user."""
    parts = [part for part in parts if len(part.sizes)]
    if not parts:
        return None
    names = tuple(name for name in parts[0].names if all(name in part.names for part in parts))
    starts = starts_after(np.array([len(part.labels) for part in parts]))
    signals = np.empty((starts[-1], len(names)), np.float32)
    for part, start in zip(parts, starts, strict=False):
        columns = slice(None) if part.names == names else [part.names.index(name) for name in names]
        signals[start : start + len(part.labels)] = part.signals[:, columns]
    return Examples(names, signals, *map(np.concatenate, zip(*(part[2:] for part in parts), strict=True)))


def _targets(later: Pairs, negatives: bool) -> Selection:
    is_learned = later.label != UNKNOWN if negatives else later.label == POSITIVE
    return later.select(is_learned & (later.items >= 0))


def _is_learner(pairs: Pairs, targets: Selection) -> Array:
    """Whether each user has pairs on both sides of the cut."""
    is_learner: Array = (np.diff(pairs.indptr) > 0) & (np.diff(targets.indptr) > 0)
    return is_learner


def _hidden_items(catalogue: Catalogue, hiding: Hiding, seed: np.uint64) -> Array:
    is_hidden: Array = user_draws(hash_ids(catalogue.item_ids), seed) < _HIDDEN_SHARE
    if hiding == "rare":
        is_hidden &= catalogue.positives <= np.median(catalogue.positives[: catalogue.seen_count])
    is_hidden[catalogue.seen_count :] = False
    return is_hidden


def count_learners(pairs: Pairs, later: Pairs, *, negatives: bool) -> int:
    return int(_is_learner(pairs, _targets(later, negatives)).sum())


def make_examples(
    block: UserSide,
    items: ItemSide,
    later: Pairs,
    *,
    plan: Plan,
    negatives: bool,
    share: float,
    most_rows: int,
    seed: np.uint64,
    hiding: Hiding = "none",
) -> Examples | None:
    """From a `share` of the users who have pairs both before the cut and `later`. The choice depends on ids alone."""
    model = items.model
    assert isinstance(model, LearnedBlendModel)
    item_count = len(items.catalogue)
    targets = _targets(later, negatives)
    target_keys = pair_keys(targets, item_count)
    target_labels = np.append(later.label[targets.places], np.int8(UNKNOWN))
    pairs = block.pairs
    is_chosen = user_draws(pairs.user_hash, seed) < share
    rows = np.flatnonzero(is_chosen & _is_learner(pairs, targets))

    hidden = None if hiding == "none" else _hidden_items(items.catalogue, hiding, seed)
    catalogue = (
        replace(items.catalogue, blocked=~hidden) if hidden is not None and hiding == "alone" else items.catalogue
    )
    shortlister = Shortlister(model, catalogue, plan.k, hidden)
    describe = shortlister.describer(rows, pairs, block.users, excluded_items(pairs, plan, catalogue, hidden))
    parts = []
    for described in describe(rows, None):
        users = described.rows[described.shortlists.users]
        candidates = described.shortlists.items
        labels = target_labels[find_sorted(target_keys, users * item_count + candidates)]
        draws = user_draws(pairs.user_hash[users] + candidates.astype(np.uint64) + np.uint64(1), seed)
        parts.append(_sample(described, labels, draws, most_rows))
    return join_examples(parts)
