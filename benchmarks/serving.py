"""The pyfunc against the batch job: its nDCG on ML-1M from users' histories.

python benchmarks/serving.py
"""

import numpy as np
import pandas as pd

from common import model, packed, print_table, real_config, served
from yeanay.dataset.blocks import Dataset
from yeanay.scoring import ranking

KINDS = ("bpr", "signed_als", "item_knn")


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
            rows[kind] += [
                ndcg(lists, liked) for lists in (batch, served(data.training, fitted, data.config).predict(known))
            ]
    print_table(["Model", "batch nDCG@10", "pyfunc nDCG@10"], list(rows.values()))


if __name__ == "__main__":
    main()
