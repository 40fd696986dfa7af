"""Compares tonight with the lists that are in use: how they did on what followed, and how many of them stay."""

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from yeanay.common.columns import BATCH
from yeanay.common.estimates import mean_of_groups
from yeanay.config.schema import Config
from yeanay.ingest.labels import RAW, interpret, is_usable, rule_table
from yeanay.nightly.context import Context
from yeanay.report.record import Changes, Outcome, RunRecord
from yeanay.scoring.ranking import Lists
from yeanay.spark.versions import from_arrow, to_arrow
from yeanay.store.releases import Release, read_releases
from yeanay_udfs.ranking.samples import sample_lists
from yeanay_udfs.runtime.arrays import GROUPS, NEGATIVE, POSITIVE, UNKNOWN

_SAMPLE_ENTRIES = 20_000


def _as_text(rows: DataFrame, *others: str) -> DataFrame:
    return rows.select(*(F.col(name).cast("string") for name in ("user_id", "item_id")), *others)


def _turnover(lists: Lists, published: DataFrame) -> float | None:
    feedback = lists.feedback
    share = _SAMPLE_ENTRIES / lists.ranking.settings.k / max(feedback.user_count, 1)
    blocks = list(feedback.executors.map(sample_lists, lists.blocks, feedback.pairs, share=share).each())
    user_ids = pa.concat_arrays([block.user_ids for block in blocks]).cast(pa.string())
    item_ids = feedback.all_item_ids.take(np.concatenate([block.items for block in blocks])).cast(pa.string())
    sampled = from_arrow(published.sparkSession, pa.table({"user_id": user_ids.unique()}))
    before = to_arrow(published.join(F.broadcast(sampled), "user_id", "left_semi")).to_pydict()
    old_users = set(before["user_id"])
    old_entries = set(zip(before["user_id"], before["item_id"], strict=True))
    entries = zip(user_ids.to_pylist(), item_ids.to_pylist(), strict=True)
    is_new = [(user, item) not in old_entries for user, item in entries if user in old_users]
    return float(np.mean(is_new)) if is_new else None


def _verdicts_since(events: DataFrame, config: Config, release: Release, before: RunRecord, as_of: int) -> DataFrame:
    """Each pair's last like or dislike among the events that the release could not see, and that came after it."""
    assert before.log
    if not before.log.held_back:  # Then all are in later batches, and Delta skips the other files.
        events = events.where(F.col(BATCH) > release.batch)
    rows = interpret(events, config, check_times=False).where(is_usable())
    is_unseen = F.col(RAW)[BATCH] > release.batch
    time = F.lit(0)
    if before.log.span and "time" in config.roles:
        time = F.col("time")
        is_unseen = (is_unseen | (time > release.as_of)) & time.between(before.log.span[1], as_of)
    labels = F.array(*map(F.lit, rule_table(config, as_of).label.tolist()))
    rows = rows.where(is_unseen).withColumns({"label": labels[F.col("rule").cast("int")], "at": time})
    last = F.max_by("label", F.struct("at", -F.col("label"))).alias("label")
    return _as_text(rows, "label", "at").where(F.col("label") != UNKNOWN).groupBy("user_id", "item_id").agg(last)


def measure_outcome(verdicts: DataFrame, published: DataFrame, as_of: int) -> Outcome | None:
    """As on a holdout, precision is over the users with a like, and FDR over those with a like or a dislike."""
    is_like = F.col("label") == POSITIVE
    active = verdicts.groupBy("user_id").agg(F.bool_or(is_like).alias("has_liked"))
    slots = published.join(active, "user_id").join(verdicts, ["user_id", "item_id"], "left")
    counted = slots.groupBy(F.pmod(F.xxhash64("user_id"), F.lit(GROUPS))).agg(
        F.count_if(is_like).alias("hits"),
        F.count_if(F.col("label") == NEGATIVE).alias("dislikes"),
        F.count_if("has_liked").alias("slots_of_likers"),
        F.count_if(F.col("has_liked") & (F.col("rank") == 1)).alias("likers"),
        F.count("*").alias("slots"),
    )
    sums = {name: np.array(values) for name, values in to_arrow(counted).to_pydict().items()}
    if not sums["likers"].sum():
        return None
    return Outcome(
        as_of=as_of,
        users=sums["likers"].sum(),
        precision=mean_of_groups(sums["hits"], sums["slots_of_likers"], (0, 1)),
        fdr=mean_of_groups(sums["dislikes"], sums["slots"], (0, 1)),
    )


def measure_changes(
    context: Context, events: DataFrame, lists: Lists, tonight: RunRecord, before: RunRecord
) -> Changes | None:
    """`before` is the record of the run whose model is in use."""
    warehouse = context.warehouse
    if not warehouse.owns(warehouse.table_name("recommendations")):
        return None
    release = read_releases(warehouse)[-1]
    published = _as_text(warehouse.read("recommendations"), "rank")
    outcome = None
    if tonight.arrivals and tonight.arrivals.new_events:
        verdicts = _verdicts_since(events, context.config, release, before, tonight.as_of)
        outcome = measure_outcome(verdicts, published, release.as_of)
    return Changes(turnover=_turnover(lists, published), outcome=outcome)
