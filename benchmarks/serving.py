"""The pyfunc against the batch job: its nDCG on ML-1M from users' histories, and its time among 27,000 synthetic items.

python benchmarks/serving.py
"""

import statistics
import tempfile
from pathlib import Path

import mlflow
import numpy as np
import pandas as pd

from bench import standard_log, synthetic_data
from common import model, packed, print_table, real_config, timed
from yeanay import ranking
from yeanay.dataset import Dataset
from yeanay.models.base import Fitted
from yeanay.serving import save_pyfunc

KINDS = ("bpr", "signed_als", "item_knn")


def served(data: Dataset, fitted: Fitted):
    with tempfile.TemporaryDirectory() as folder:
        return mlflow.pyfunc.load_model(save_pyfunc(Path(folder), data.training, fitted, None, 0, data.config))


def histories(data: Dataset) -> pd.DataFrame:
    return data.training.to_frame().select("user_id", "item_id", "label").toPandas().astype(str)


def ndcg(lists: pd.DataFrame, liked: pd.DataFrame) -> float:
    hits, discounts = lists.merge(liked, on=["user_id", "item_id"]), 1 / np.log2(np.arange(10) + 2)
    ideal = liked.groupby("user_id").size().clip(upper=10).map(lambda count: discounts[:count].sum())
    return ((1 / np.log2(hits["rank"] + 1)).groupby(hits["user_id"]).sum() / ideal).fillna(0).mean()


def main() -> None:
    rows = {kind: [kind] for kind in KINDS}
    with packed(real_config("ML-1M")) as data:
        known, liked = histories(data), data.parts()["test"].to_frame().where("label = 'positive'").toPandas()
        for kind in KINDS:
            fitted = model(type=kind).fit(data.training, 0)
            batch = ranking.recommend(data.training, fitted, data.config.recommend).to_frame().toPandas()
            rows[kind] += [ndcg(lists, liked) for lists in (batch, served(data, fitted).predict(known))]
    with synthetic_data(standard_log(1_000_000)) as data:
        users = [own for _, own in histories(data).groupby("user_id")][:300]
        for kind in KINDS:
            pyfunc = served(data, model(type=kind).fit(data.training, 0))
            seconds = [timed(lambda: pyfunc.predict(own))[0] for own in users]  # noqa: B023
            rows[kind].append(f"{1000 * statistics.median(seconds):.1f} ms")
    print_table(["Model", "batch nDCG@10", "pyfunc nDCG@10", "one user's top 10, median"], list(rows.values()))


if __name__ == "__main__":
    main()
