"""A blend learns as it will be used: its members are fitted at earlier cuts, and judged by what followed."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from yeanay.feedback import Feedback, Rehearsal
from yeanay.models.base import Fitted, Model, Progress
from yeanay_udfs.models.base import ItemModel
from yeanay_udfs.models.blend import BlendUsers, join_members
from yeanay_udfs.models.learned_blend import NO_WEIGHTS, LearnedBlendModel
from yeanay_udfs.native.randomness import stream
from yeanay_udfs.ranking.examples import Examples, count_learners, join_examples, make_examples
from yeanay_udfs.ranking.learning import learn_weights
from yeanay_udfs.ranking.ranker import ItemSide, Plan, UserSides
from yeanay_udfs.ranking.shortlists import PROPOSALS, prior_weights
from yeanay_udfs.runtime.blocks import AllOf, Blocks, OrNone

# Over all rehearsals, so that the driver's table is bounded.
_MOST_USERS = 24_000
_MOST_CANDIDATES = 2_400_000
_NOTHING_TO_LEARN = "The log is too small for the blend to learn its weights from, so it uses fixed ones."


def join_users(feedback: Feedback, fits: Sequence[Fitted]) -> Blocks[BlendUsers] | None:
    if not any(fitted.users for fitted in fits):
        return None
    members = AllOf(tuple(OrNone(fitted.users) for fitted in fits))
    return feedback.executors.map(join_members, feedback.block_numbers, members)


def _fit_once(feedback: Feedback, member: Model, seed: int) -> Fitted:
    """A blend, its twin and their final fits share many members. Those wait in scratch storage, and not in memory."""

    def fit() -> tuple[Blocks[ItemModel[Any]], Blocks[Any] | None, list[str]]:
        fitted = member.fit(feedback, seed)
        return feedback.executors.share(fitted.items), fitted.users, fitted.notes

    items, users, notes = feedback.remember((member.model_dump_json(), seed), fit)
    return Fitted(items.read(), users, notes)


def _fit_members(feedback: Feedback, members: Mapping[str, Model], seed: int, advance: Callable[[], None]) -> Fitted:
    """The blend without its weights."""
    fits = []
    for member in members.values():
        fits.append(_fit_once(feedback, member, seed))
        advance()
    model = LearnedBlendModel(tuple(fitted.items for fitted in fits), tuple(members), NO_WEIGHTS)
    return Fitted(model, join_users(feedback, fits), [note for fitted in fits for note in fitted.notes])


def _make_examples(
    rehearsal: Rehearsal, blend: Fitted, negatives: bool, count: int, seed: int
) -> Blocks[Examples | None]:
    """This rehearsal's part of the table, where there are `count` rehearsals."""
    known, later = rehearsal
    executors = known.executors
    learners = max(executors.map(count_learners, known.pairs, later.pairs, negatives=negatives).total(int), 1)
    chosen = min(learners, _MOST_USERS // count)
    items = executors.share(ItemSide(known.catalogue.read(), blend.items))
    blocks = executors.map(
        make_examples,
        UserSides(known.pairs, OrNone(blend.users), OrNone(None), known.pairs.numbers),
        items,
        later.pairs,
        plan=Plan(PROPOSALS, known.excluded_labels),
        negatives=negatives,
        share=chosen / learners,
        most_rows=_MOST_CANDIDATES // count // chosen,
        seed=stream(seed, 1),
    )
    executors.release(items, blend.users)
    return blocks


def fit_learned_blend(
    feedback: Feedback, members: Mapping[str, Model], negatives: bool, seed: int, progress: Progress
) -> Fitted:
    rehearsals = feedback.rehearse(feedback)
    advance = partial(progress, len(members) * (len(rehearsals) + 1), {})
    parts = []
    for rehearsal in rehearsals:
        rehearsed = _fit_members(rehearsal.known, members, seed, advance)
        parts.append(_make_examples(rehearsal, rehearsed, negatives, len(rehearsals), seed))
    examples = join_examples([own for blocks in parts for own in blocks.each() if own])
    feedback.executors.release(*parts)
    blend = _fit_members(feedback, members, seed, advance)
    model = blend.items_as(LearnedBlendModel)
    weights = learn_weights(examples, prior_weights(model))
    notes = blend.notes if examples else [*blend.notes, _NOTHING_TO_LEARN]
    return Fitted(replace(model, weights=weights), blend.users, notes)
