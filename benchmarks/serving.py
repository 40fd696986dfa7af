"""The pyfunc against the batch job: its nDCG on ML-1M from users' histories.

python benchmarks/serving.py
"""

import numpy as np
import pandas as pd

from common import mean_ndcg, model, packed, print_table, real_config, served
from yeanay.dataset.blocks import Dataset
from yeanay.scoring import ranking

KINDS = ("blend", "bpr", "signed_als", "item_knn")


def histories(data: Dataset) -> pd.DataFrame:
    return data.training.to_frame().select("user_id", "item_id", "label").toPandas().astype(str)


def ndcg(lists: pd.DataFrame, liked: pd.DataFrame) -> float:
    ids = ["user_id", "item_id"]
    found = lists.astype(dict.fromkeys(ids, str)).merge(liked[ids].astype(str), on=ids)
    likes = liked["user_id"].astype(str).value_counts()
    hits = np.zeros((len(likes), 10))
    hits[likes.index.get_indexer(found["user_id"]), found["rank"] - 1] = 1
    return mean_ndcg(hits, likes.to_numpy())


def main() -> None:
    rows = {kind: [kind] for kind in KINDS}
    with packed(real_config("ML-1M")) as data:
        known = histories(data)
        liked = data.parts()["test"].to_frame().where("label = 'positive'").toPandas()
        for kind in KINDS:
            fitted = model(type=kind).fit(data.training, 0)
            batch = ranking.Ranking(data.training, fitted, data.config.recommend).lists().to_frame().toPandas()
            rows[kind] += [
                ndcg(lists, liked) for lists in (batch, served(data.training, fitted, data.config).predict(known))
            ]
    print_table(["Model", "batch nDCG@10", "pyfunc nDCG@10"], list(rows.values()))


if __name__ == "__main__":
    main()
