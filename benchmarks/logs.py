"""Real logs as frames of user, item, sign (1 a like, -1 a dislike, 0 only met) and, mostly, time in seconds."""

import numpy as np
import pandas as pd

from common import data_path

LABELS = [{"when": "sign > 0", "label": "positive"}, {"when": "sign < 0", "label": "negative"}]


def as_log(user: pd.Series, item: pd.Series, seconds: pd.Series, sign: np.ndarray | int) -> pd.DataFrame:
    return pd.DataFrame({"user": user.astype(str), "item": item.astype(str), "time": seconds, "sign": sign})


def in_seconds(times: pd.Series) -> pd.Series:
    return pd.to_datetime(times).astype("datetime64[s]").astype("int64")


def retail(only_products: bool = False) -> pd.DataFrame:
    """Products' codes start with a digit; the others are postage, fees and discounts."""
    rows = pd.read_csv(data_path("online-retail/online_retail.csv.gz"), dtype=str).dropna(subset=["CustomerID"])
    if only_products:
        rows = rows[rows["StockCode"].str[0].str.isdigit()]
    seconds = in_seconds(rows["InvoiceDate"])
    is_return = rows["InvoiceNo"].str.startswith("C")
    return as_log(rows["CustomerID"], rows["StockCode"].str.upper(), seconds, np.where(is_return, -1, 1))


def video() -> pd.DataFrame:
    rows = pd.read_csv(data_path("kuairand/log.csv.gz"))
    is_liked = rows[["is_like", "is_follow", "is_forward", "long_view"]].any(axis=1)
    sign = np.select([rows["is_hate"] == 1, is_liked, rows["play_time_ms"] < 3000], [-1, 1, -1], 0)
    return as_log(rows["user_id"], rows["video_id"], rows["time_ms"] // 1000, sign)


def tweets() -> pd.DataFrame:
    path = data_path("movietweetings/ratings.dat.gz")
    rows = pd.read_csv(path, sep="::", engine="python", names=["user", "item", "rating", "time"], dtype={"item": str})
    sign = np.select([rows["rating"] >= 8, rows["rating"] <= 4], [1, -1], 0)
    return as_log(rows["user"], rows["item"], rows["time"], sign)


def news() -> pd.DataFrame:
    rows = pd.read_csv(data_path("news/clicks.csv.gz"))
    return as_log(rows["user_id"], rows["item_id"], rows["time_ms"] // 1000, 1)


def grocery() -> pd.DataFrame:
    rows = pd.read_csv(data_path("grocery/baskets.csv.gz"))
    return as_log(rows["household_id"], rows["product_id"], in_seconds(rows["transaction_timestamp"]), 1)


def beauty() -> pd.DataFrame:
    rows = pd.read_csv(data_path("beauty/events.csv.gz"))
    return as_log(rows["user_id"], rows["item_id"], rows["time"], 1)


def items_of(log: str) -> dict:
    """The `items` section for beauty, retail or grocery."""
    if log == "beauty":
        return {"table": pd.read_csv(data_path("beauty/items.csv.gz"), dtype=str)}
    if log == "grocery":
        return {
            "path": str(data_path("grocery/products.csv.gz")),
            "columns": {"item": "product_id", "title": "product_type", "category": "product_category"},
            "features": ["manufacturer_id", "department", "brand", "package_size"],
        }
    rows = pd.read_csv(data_path("online-retail/online_retail.csv.gz"), dtype=str)
    rows = rows[rows["StockCode"].str[0].str.isdigit()]
    return {"table": pd.DataFrame({"item_id": rows["StockCode"].str.upper(), "title": rows["Description"]})}


def published_part(folder: str, part: str, least_like: float | None) -> pd.DataFrame:
    """A file of a paper's fixed split. Where it has ratings, those below `least_like` are dislikes."""
    rows = pd.read_csv(data_path(f"{folder}/{part}.csv.gz"), dtype={"user_id": str, "item_id": str})
    sign = 1 if least_like is None else np.where(rows.pop("rating") >= least_like, 1, -1)
    return rows.rename(columns={"user_id": "user", "item_id": "item"}).assign(sign=sign)
