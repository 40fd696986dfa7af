"""The training window: the events within it, and the dislikes from before it that still stand."""

import numpy as np
from pyspark.sql import Column, DataFrame, Window
from pyspark.sql import functions as F

from yeanay_udfs.data.feedback import Rules
from yeanay_udfs.runtime.arrays import NEGATIVE, POSITIVE, Array

_PAIR = ["user_id", "item_id"]


def _has_rule(is_wanted: Array) -> Column:
    return F.col("rule").isin(np.flatnonzero(is_wanted).tolist())


def _without_replaced_ratings(events: DataFrame, rules: Rules) -> DataFrame:
    """Drop the ratings that a later, different one of the same pair has replaced."""
    is_rating = _has_rule(rules.is_rating) & F.col("rating").isNotNull() & ~F.isnan("rating")
    # At equal times the lowest rating is the latest.
    rated = F.when(is_rating, F.struct(F.col("time"), (-F.col("rating")).alias("negated")))
    marked = events.withColumn("_latest", F.max(rated).over(Window.partitionBy(*_PAIR)))
    is_replaced = is_rating & (F.col("time") < F.col("_latest.time")) & (F.col("rating") != -F.col("_latest.negated"))
    return marked.where(~is_replaced).drop("_latest")


def within_window(events: DataFrame, rules: Rules) -> DataFrame:
    """A firm dislike outlives the window, because it must always be left out of the lists, unless it was undone."""
    recent = events.where(F.col("time") >= rules.since)
    firm_dislikes = (rules.label == NEGATIVE) & ~rules.weak
    if not firm_dislikes.any():
        return recent
    old = events.where((F.col("time") < rules.since) & _has_rule(~rules.weak))
    # Few pairs were ever disliked, so only their events are sorted.
    contested = old.join(old.where(_has_rule(firm_dislikes)).select(*_PAIR), _PAIR, "left_semi")
    if rules.is_rating.any():
        contested = _without_replaced_ratings(contested, rules)
    like_time = F.when(_has_rule(rules.label == POSITIVE), F.col("time"))
    marked = contested.withColumn("_liked", F.max(like_time).over(Window.partitionBy(*_PAIR)))
    is_undone = F.coalesce(F.col("_liked") > F.col("time"), F.lit(False))
    return recent.unionByName(marked.where(_has_rule(firm_dislikes) & ~is_undone).drop("_liked"))
