"""The log, shuffled once into blocks of users. Every split and every model reads these blocks."""

from functools import cached_property, partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from yeanay.common.errors import YeanayError
from yeanay.common.settings import microseconds
from yeanay.config.schema import Config
from yeanay.dataset.business_rules import BusinessRules
from yeanay.dataset.items import read_items, require_common_items
from yeanay.dataset.ratings import rating_rules
from yeanay.dataset.soundness import require_sound_events
from yeanay.dataset.splits import count_rehearsals, find_cuts, find_horizon, rehearsal_cuts
from yeanay.dataset.window import within_window
from yeanay.feedback import Feedback, Origin, Rehearsal, key_type
from yeanay.ingest.labels import LABELS, interpret, is_usable, rule_table
from yeanay.item_table import ItemTable
from yeanay.spark.compute import count_blocks
from yeanay.spark.executors import Executors
from yeanay.spark.session import log_semantics
from yeanay_udfs.data.catalogue import ItemIds, find_ids, unite_ids
from yeanay_udfs.data.events import Events, EventSummary, pack_events
from yeanay_udfs.data.feedback import Numbering, Rules, resolve_pairs
from yeanay_udfs.data.pairs import ItemCounts, Pairs, PairSummary
from yeanay_udfs.data.splits import ALL_PARTS, TEST, TRAIN, VALIDATION, Cuts, EventParts, split_events
from yeanay_udfs.data.times import ALL_TIME, find_span, join_calendars
from yeanay_udfs.native.randomness import stream
from yeanay_udfs.runtime.arrays import END_OF_TIME, POSITIVE, Array
from yeanay_udfs.runtime.blocks import Blocks, OrNone

_IDS = ("user_id", "item_id")
_VALUES = ("rule", "confidence", "rating", "time", "session")
_NO_IDS = pa.array([], pa.large_string())


def _rules(config: Config, as_of: int) -> Rules:
    keeps_repeats = "time" in config.roles and "positive" not in config.recommend.exclude
    return rule_table(config, as_of)._replace(is_rating=rating_rules(config), keeps_repeats=keeps_repeats)


def _catalogue(executors: Executors, blocks: Blocks[Events] | Blocks[EventParts]) -> pa.Array:
    """The ids of all the blocks' items, in text order."""
    return unite_ids(executors.condense(blocks.part(ItemIds), unite_ids)).ids.sort()


class Dataset:
    left_out = 0  # events that the config does not let through

    def __init__(
        self,
        executors: Executors,
        labelled: DataFrame,
        config: Config,
        as_of: int,
        partitions: int,
        item_table: ItemTable | None,
    ) -> None:
        self.item_table = item_table
        self.executors = executors
        self.labelled = labelled
        self.config = config
        self.as_of = as_of
        self.partitions = partitions
        self.rules = _rules(config, as_of)
        with log_semantics(executors.spark, config.input.timezone):
            id_types = {name: kind for name, kind in labelled.dtypes if name in _IDS}
            ids = [F.col(name).cast(key_type(kind)).alias(name) for name, kind in id_types.items()]
            rows = labelled.select(*ids, *(name for name in _VALUES if name in labelled.columns))
            packed = executors.by_user(pack_events, rows, partitions, as_of=as_of)
        self.events = packed.part(Events)
        summaries = list(packed.part(EventSummary).each())
        self.held_back = sum(summary.held_back for summary in summaries)
        self.rule_counts = np.zeros(len(self.rules.label), np.int64)
        for summary in summaries:
            self.rule_counts[: len(summary.rule_counts)] += summary.rule_counts
        require_sound_events(summaries, config, as_of)
        self._calendar = join_calendars(summary.calendar for summary in summaries)
        self.span = find_span(self._calendar)  # of the events, without placeholder times
        self.horizon = self._find_horizon()
        self._origin = Origin(
            executors=executors,
            events=self.events,
            rules=self.rules,
            partitions=partitions,
            id_types=id_types,
            id_rule=config.input.id_rule,
            roles=frozenset(config.roles),
            horizon=self.horizon,
            fallback_half_life=getattr(config.models.get("trending"), "half_life", None),
            excluded_labels=tuple(LABELS[label] for label in config.recommend.exclude),
            item_table=item_table,
        )
        if item_table:
            require_common_items(item_table, self._item_ids)
        self._business_rules = BusinessRules(executors, config, item_table)
        self._repacked = {partitions: self}
        assert config.split.by, "The config settles the default."
        self._by = config.split.by
        self._splits: dict[Cuts, Blocks[EventParts]] = {}
        self._pasts: dict[tuple[float, float], Feedback] = {}

    @classmethod
    def from_events(
        cls, executors: Executors, events: DataFrame, config: Config, as_of: int, partitions: int | None = None
    ) -> "Dataset":
        usable = interpret(events, config).where(is_usable())
        if config.window:
            usable = within_window(usable, _rules(config, as_of))
        count = events.count()
        partitions = partitions or config.partitions or count_blocks(count, executors.compute)
        item_table = read_items(executors, config, dict(usable.dtypes)["item_id"])
        if not config.partitions:
            executors = executors.for_rows(count)
        dataset = cls(executors, usable, config, as_of, partitions, item_table)
        dataset.left_out = count - dataset.held_back - int(dataset.rule_counts.sum())
        return dataset

    def _find_horizon(self) -> int:
        if self.span is None:
            return 0
        if self.config.horizon:
            return microseconds(self.config.horizon)
        return find_horizon(self.executors, self.events, self.rules.label == POSITIVE, self.span.last)

    def with_partitions(self, partitions: int | None) -> "Dataset":
        partitions = partitions or self.partitions
        if partitions not in self._repacked:
            same = (self.executors, self.labelled, self.config, self.as_of)
            self._repacked[partitions] = Dataset(*same, partitions, self.item_table)
        return self._repacked[partitions]

    def events_by_label(self, rule_counts: Array) -> dict[str, int]:
        return {name: int(rule_counts[self.rules.label == label].sum()) for name, label in LABELS.items()}

    def unmatched_events(self) -> dict[str, int]:
        """The commonest event types that no rule matches."""
        if not self.rule_counts[-1] or "event" not in self.labelled.columns:
            return {}
        unmatched = self.labelled.where(F.col("rule") == len(self.config.labels))
        if "time" in unmatched.columns:
            unmatched = unmatched.where(F.col("time") <= self.as_of)
        commonest = unmatched.groupBy("event").count().orderBy(F.desc("count"), "event").take(20)
        return {event or "(empty)": count for event, count in commonest}

    def split_advice(self, resizing: str, of_horizon: str) -> str:
        """What to do about a part of the split that is empty: resize it, unless no size could help."""
        if self.config.split.by != "random" and self.span and self.span.first == self.span.last:
            return "all events have the same time, so set split.by to random"
        return of_horizon if self.config.split.is_one_night else resizing

    @cached_property
    def _cuts(self) -> Cuts:
        return find_cuts(self.executors, self.events, self.config.split, self._calendar, self.horizon)

    def _split(self, cuts: Cuts) -> Blocks[EventParts]:
        if cuts not in self._splits:
            seed = stream(self.config.seed)
            self._splits[cuts] = self.executors.map(split_events, self.events, by=self._by, cuts=cuts, seed=seed)
        return self._splits[cuts]

    def _new_ids(self, seen_ids: pa.Array, cut: float | None = None) -> pa.Array:
        """The item table's items without events, as far as they are known to have been there at a cut in time.

        One that has no date came with its first event, and was always there if it has none.
        """
        table = self.item_table
        if table is None:
            return _NO_IDS
        added = table.added[:-1]
        is_undated = added == END_OF_TIME
        if cut is not None:
            is_undated &= find_ids(table.ids, self._item_ids) < 0
        is_there = is_undated | (added <= (self.as_of if cut is None else cut))
        return pc.filter(table.ids, is_there & (find_ids(table.ids, seen_ids) < 0)).sort()

    def _resolve(
        self, numbering: Numbering, cuts: Cuts | None, part: int
    ) -> Blocks[tuple[Pairs, tuple[PairSummary, ItemCounts]]]:
        inputs = (self.events, OrNone(self._split(cuts) if cuts else None), self.executors.share(numbering))
        return self.executors.map(resolve_pairs, *inputs, part=part, rules=self.rules, span=self.span or ALL_TIME)

    def _feedback(
        self,
        item_ids: pa.Array,
        new_ids: pa.Array,
        cuts: Cuts | None = None,
        part: int = ALL_PARTS,
        retired: Array | None = None,
    ) -> Feedback:
        """A holdout, which is neither all parts nor training, keeps the pairs of all items."""
        split = self._split(cuts) if cuts else None
        span = self.span or ALL_TIME
        all_ids = pa.concat_arrays([item_ids, new_ids])
        is_holdout = part in (VALIDATION, TEST)
        resolved = self._resolve(
            Numbering(all_ids, self._barred_ids) if is_holdout else Numbering(item_ids), cuts, part
        )
        has_met_new_items = part == ALL_PARTS and (find_ids(self._item_ids, new_ids) >= 0).any()
        with_new_items = self._resolve(Numbering(all_ids), cuts, part) if has_met_new_items else resolved

        def find_blocked(feedback: Feedback) -> Array:
            now = feedback.latest if split else self.as_of
            self._business_rules.require_available(self._item_ids)
            is_blocked = self._business_rules.barred(all_ids)
            is_blocked |= self._business_rules.too_old(all_ids, self.events, span.first, now)
            return is_blocked if retired is None else is_blocked | retired

        last_position = {"time": span.last, "random": 1.0, "leave_last_out": 0}[self._by]
        end = min(cuts.training_end, last_position) if cuts else last_position
        return Feedback(
            **vars(self._origin),
            resolved=resolved,
            split=split,
            item_ids=item_ids,
            new_item_ids=new_ids,
            all_pairs=with_new_items.part(Pairs),
            find_blocked=find_blocked,
            rehearse=partial(self._rehearse, end),
        )

    def _past(self, cuts: Cuts) -> Feedback:
        """Its catalogue is as it was then, so that not even an item's existence leaks from later."""
        key = (cuts.training_end, cuts.turn)  # So the training split is also the final fit's newest rehearsal.
        if key not in self._pasts:
            item_ids = _catalogue(self.executors, self._split(cuts))
            new_ids = self._new_ids(item_ids, cuts.training_end if self._by == "time" else None)
            self._pasts[key] = self._feedback(item_ids, new_ids, cuts, TRAIN)
        return self._pasts[key]

    def _rehearsal(self, cuts: Cuts) -> Rehearsal:
        known = self._past(cuts)
        later = partial(self._feedback, known.item_ids, known.new_item_ids, cuts, VALIDATION)
        return Rehearsal(known, known.remember(cuts, later))

    def night(self, cut: int) -> Rehearsal:
        """The log up to a time, and the horizon after it."""
        return self._rehearsal(Cuts(cut, cut + self.horizon))

    def _rehearse(self, end: float, feedback: Feedback) -> list[Rehearsal]:
        count = count_rehearsals(self._by, sum(feedback.label_counts.values()), feedback.user_count)
        rehearsals: list[Rehearsal] = []
        for cuts in rehearsal_cuts(self._by, end, self.horizon):
            rehearsal = self._rehearsal(cuts)
            if not rehearsal.known.label_counts["positive"]:
                break
            if rehearsal.later.label_counts["positive"]:
                rehearsals.append(rehearsal)
            if len(rehearsals) == count:
                break
        return rehearsals

    @cached_property
    def _item_ids(self) -> pa.Array:
        return _catalogue(self.executors, self.events)

    @cached_property
    def _barred_ids(self) -> pa.Array:
        return pc.filter(self._item_ids, self._business_rules.barred(self._item_ids))

    @cached_property
    def everything(self) -> Feedback:
        return self._feedback(self._item_ids, self._new_ids(self._item_ids))

    def over(self, item_ids: pa.Array, new_ids: pa.Array, retired: Array | None = None) -> Feedback:
        """Everything that concerns a stored model's catalogue. Its `retired` items are kept out of the lists."""
        if item_ids.equals(self._item_ids) and new_ids.equals(self.everything.new_item_ids):
            return self.everything
        return self._feedback(item_ids, new_ids, retired=retired)

    @cached_property
    def training(self) -> Feedback:
        training = self._past(self._cuts)
        if training.label_counts["positive"]:
            return training
        if not self.everything.label_counts["positive"]:
            raise YeanayError("No pair is positive under these label rules; `yeanay check` shows what each matches.")
        advice = self.split_advice("make split.validation or split.test smaller", "shorten horizon")
        raise YeanayError(f"The split leaves no positive pair to train on: {advice}.")

    def _held_out(self, item_ids: pa.Array, new_ids: pa.Array) -> dict[str, Feedback]:
        sizes = (("validation", VALIDATION, self.config.split.validation), ("test", TEST, self.config.split.test))
        return {name: self._feedback(item_ids, new_ids, self._cuts, part) for name, part, size in sizes if size != 0}

    @cached_property
    def holdouts(self) -> dict[str, Feedback]:
        """Over the training catalogue. They keep the pairs of other items, and mark those that may not be listed."""
        return self._held_out(self.training.item_ids, self.training.new_item_ids)

    def parts(self) -> dict[str, Feedback]:
        """Each part with all its items, to be looked at."""
        return {"train": self.training} | self._held_out(self._item_ids, _NO_IDS)
