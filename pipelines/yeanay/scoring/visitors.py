"""Lists for those who have no events: `popular_items`, and the newcomers among `recommend.users`."""

from pyspark.sql import DataFrame, Window
from pyspark.sql import functions as F

from yeanay.config.schema import ByCategory, Recommend
from yeanay.feedback import Feedback
from yeanay.ingest.sources import read_lookup
from yeanay.spark.versions import try_cast
from yeanay_udfs.data.pairs import user_id_rows
from yeanay_udfs.ranking.lists import popular_rows
from yeanay_udfs.runtime.tasks import bind


def _popular(feedback: Feedback, settings: Recommend, k: int, shelf_k: int) -> DataFrame:
    call = bind(popular_rows, feedback.catalogue, k=k, max_per_category=settings.max_per_category or 0, shelf_k=shelf_k)
    return feedback.executors.to_frame(call, "category string, rank int, item_id string, score float")


def popular_items(feedback: Feedback, settings: Recommend) -> DataFrame:
    shelves = settings.by_category or settings
    return feedback.with_id_types(_popular(feedback, settings, settings.k, shelves.k))


def _of_chosen_users(
    rows: DataFrame, feedback: Feedback, settings: Recommend, fallback: DataFrame, k: int
) -> DataFrame:
    """The rows of those in `recommend.users`. The fallback's lists have a spare item, for a user who is in them."""
    assert settings.users
    listed = read_lookup(feedback.executors, settings.users, "recommend.users", feedback.id_rule)
    keys = listed.select(feedback.as_key(F.col("user"), "user_id"))
    # An id that the table's type cannot hold becomes NULL.
    ids = keys.select(try_cast(F.col("user_id"), feedback.id_types["user_id"]).cast("string").alias("user_id"))
    chosen = ids.dropna().distinct()

    known = feedback.executors.to_frame(bind(user_id_rows, feedback.pairs), "user_id string")
    newcomers = chosen.join(known, "user_id", "left_anti").crossJoin(F.broadcast(fallback))
    if settings.not_self:
        renumbered = F.row_number().over(Window.partitionBy("user_id", "category").orderBy("rank"))
        newcomers = newcomers.where(F.col("user_id") != F.col("item_id")).withColumn("rank", renumbered)
    newcomers = newcomers.where(F.col("rank") <= k)
    newcomers = newcomers.withColumns({"source": F.lit("fallback"), "because": F.array(F.lit("trending"))})
    return rows.join(chosen, "user_id", "left_semi").unionByName(newcomers.select(*rows.columns))


def lists_of_chosen_users(rows: DataFrame, feedback: Feedback, settings: Recommend) -> DataFrame:
    if not settings.users:
        return rows
    return _of_chosen_users(rows, feedback, settings, _popular(feedback, settings, settings.k + 1, 0), settings.k)


def shelves_of_chosen_users(rows: DataFrame, feedback: Feedback, settings: Recommend, wanted: ByCategory) -> DataFrame:
    if not settings.users:
        return rows
    popular = _popular(feedback, settings, 0, wanted.k + 1)
    best = popular.where(F.col("rank") == 1).orderBy(F.desc("score"), "category").limit(wanted.categories)
    return _of_chosen_users(rows, feedback, settings, popular.join(best.select("category"), "category"), wanted.k)
