"""A blend learns as it will be used: its members are fitted at earlier cuts, and judged by what followed."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial

from yeanay.feedback import Feedback, Rehearsal
from yeanay.models.base import Fitted, Model, Progress, fit_once
from yeanay.models.content import Content
from yeanay_udfs.models.blend import BlendUsers, join_members
from yeanay_udfs.models.content import ContentModel
from yeanay_udfs.models.learned_blend import NO_WEIGHTS, LearnedBlendModel
from yeanay_udfs.native.randomness import stream
from yeanay_udfs.ranking.examples import Examples, Hiding, count_learners, join_examples, make_examples
from yeanay_udfs.ranking.learning import learn_order_of_new_items, learn_weights
from yeanay_udfs.ranking.shortlists import PROPOSALS, prior_weights
from yeanay_udfs.ranking.sides import ItemSide, Plan, UserSides
from yeanay_udfs.runtime.arrays import END_OF_TIME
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


def _fit_members(feedback: Feedback, members: Mapping[str, Model], seed: int, advance: Callable[[], None]) -> Fitted:
    """The blend without its weights."""
    fits = []
    for member in members.values():
        fits.append(fit_once(feedback, member, seed))
        advance()
    model = LearnedBlendModel(tuple(fitted.items for fitted in fits), tuple(members), NO_WEIGHTS)
    return Fitted(model, join_users(feedback, fits), [note for fitted in fits for note in fitted.notes])


def _make_examples(
    rehearsal: Rehearsal, blend: Fitted, negatives: bool, count: int, seed: int, hiding: Hiding
) -> Blocks[Examples | None]:
    """This rehearsal's part of the table, where there are `count` rehearsals."""
    known, later = rehearsal
    executors = known.executors
    learners = max(executors.total(executors.map(count_learners, known.pairs, later.pairs, negatives=negatives)), 1)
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
        hiding=hiding,
    )
    executors.release(items, blend.users)
    return blocks


def _content_alone(blend: Fitted) -> Fitted:
    model = blend.items_as(LearnedBlendModel)
    members = {name: own for name, own in zip(model.names, model.members, strict=True) if isinstance(own, ContentModel)}
    return Fitted(LearnedBlendModel(tuple(members.values()), tuple(members), NO_WEIGHTS))


def _has_undated_new_items(feedback: Feedback) -> bool:
    """No rehearsal knew of such an item before its first event, so others have to stand in for them."""
    assert feedback.item_table
    return bool((feedback.item_table.added[feedback.table_rows[feedback.item_count :]] == END_OF_TIME).any())


def _gather(feedback: Feedback, parts: list[Blocks[Examples | None]]) -> Examples | None:
    examples = join_examples([own for blocks in parts for own in blocks.each() if own])
    feedback.executors.release(*parts)
    return examples


def fit_learned_blend(
    feedback: Feedback, members: Mapping[str, Model], negatives: bool, seed: int, progress: Progress
) -> Fitted:
    """New items are learned in two steps: their order among themselves, and then their place among the others."""
    rehearsals = feedback.rehearse(feedback)
    count = len(rehearsals)
    advance = partial(progress, len(members) * (count + 1), {})
    ranks_new_items = len(feedback.new_item_ids) > 0 and any(isinstance(own, Content) for own in members.values())
    hiding: Hiding = "rare" if ranks_new_items and _has_undated_new_items(feedback) else "none"
    parts = []
    parts_of_new_items = []
    for rehearsal in rehearsals:
        rehearsed = _fit_members(rehearsal.known, members, seed, advance)
        parts.append(_make_examples(rehearsal, rehearsed, negatives, count, seed, hiding))
        if ranks_new_items:
            parts_of_new_items.append(_make_examples(rehearsal, _content_alone(rehearsed), False, count, seed, "alone"))

    blend = _fit_members(feedback, members, seed, advance)
    model = blend.items_as(LearnedBlendModel)
    prior = prior_weights(model)
    order_of_new_items = learn_order_of_new_items(_gather(feedback, parts_of_new_items), prior)
    examples = _gather(feedback, parts)
    weights = learn_weights(examples, prior | order_of_new_items, fixed=order_of_new_items)
    notes = blend.notes if examples or parts_of_new_items else [*blend.notes, _NOTHING_TO_LEARN]
    return Fitted(replace(model, weights=weights), blend.users, notes)
