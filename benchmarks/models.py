"""Accuracy of the neighbourhood, embedding and rating models at their default settings.

python benchmarks/models.py ratings     RMSE and MAE: ML-100K in five folds, ML-1M with a fifth held out
python benchmarks/models.py ranking     ML-1M by the protocol of movielens.py, one seed
python benchmarks/models.py films       the neighbours of ten well-known films, by title
"""

import argparse
from collections import defaultdict
from importlib.util import find_spec

import numpy as np
import pandas as pd

from common import data_path, mean_rows, model, packed, print_table, real_config
from movielens import HEADER, scores
from yeanay.dataset.blocks import Dataset
from yeanay.models.similarity import Measure, SimilarItems
from yeanay.scoring.prediction import Predictor
from yeanay_udfs.data.splits import TEST, TRAIN, VALIDATION, Cuts, EventParts, split_events
from yeanay_udfs.native.randomness import stream

FILMS = [1, 260, 858, 1219, 1210, 597, 2571, 364, 1214, 904]
MF = {"baseline": {"type": "baseline"}, "mf": {"type": "mf"}, "mf, 32 partitions": {"type": "mf", "partitions": 32}}
KNN = {
    "user_knn, MSD, K=40": {"type": "user_knn", "measure": "msd"},
    "user_knn, MSD, K=40, centered": {"type": "user_knn", "measure": "msd", "centered": True},
}
RANKERS = {
    **{kind: {"type": kind} for kind in ("user_knn", "svd", "item2vec")},
    "item2vec, cbow": {"type": "item2vec", "method": "cbow"},
    **({"neumf": {"type": "neumf"}} if find_spec("torch") else {}),
}


def use_fold(data: Dataset, fold: int) -> None:
    """Hold out the pairs whose hash lies in this fifth, so that five folds cover every pair once."""

    def split(events):
        parts = split_events(events, by="random", cuts=Cuts(fold / 5, (fold + 1) / 5), seed=stream(0)).parts
        return EventParts.of(events, np.where(parts == VALIDATION, TEST, TRAIN).astype(np.int8))

    for cached in ("training", "holdouts"):
        vars(data).pop(cached, None)
    data._split = data.executors.map(split, data.events)


def ratings() -> None:
    temporal = {"mf": MF["mf"], "mf, temporal": {"type": "mf", "temporal": True}}
    figures = defaultdict(list)
    for log, models, folds in (("ML-100K", MF | KNN, 5), ("ML-1M", MF, 1), ("ML-1M with times", temporal, 1)):
        with packed(real_config(log, "split.by=random")) as data:
            for fold in range(folds):
                for name, settings in models.items():
                    own = data.with_partitions(settings.get("partitions"))
                    use_fold(own, fold)
                    each, training = model(**settings), own.training
                    baseline = model(type="baseline").fit(training, 0)
                    found = Predictor(training, each, each.fit(training, 0), baseline).measure(own.holdouts)[1]["test"]
                    figures[f"{log}: {name}"].append([found[key].value for key in ("rmse", "mae", "prediction_auc")])
    print_table(["Model", "RMSE", "MAE", "AUC"], mean_rows(figures))


def ranking() -> None:
    with packed(real_config("ML-1M")) as data:
        rows = [[name, *scores(data, model(**settings).fit(data.training, 0))[0]] for name, settings in RANKERS.items()]
    print_table(["Model", *HEADER], rows)


def films() -> None:
    titles = pd.read_csv(data_path("ml-1m/movies.dat"), sep="::", engine="python", encoding="latin-1", header=None)
    titles = dict(zip(titles[0].astype(str), titles[1], strict=True))
    with packed(real_config("ML-1M")) as data:
        vectors = model(type="item2vec").fit(data.everything, 0).items
        ways = [
            SimilarItems.by_measure(data.everything, Measure(), 3),
            SimilarItems.by_model(data.everything, vectors, 3),
        ]
        tables = [
            way.to_frame().toPandas().sort_values("rank").groupby("item_id")["similar_item_id"].agg(list)
            for way in ways
        ]
    rows = [[titles[film], *("; ".join(map(titles.get, table[film])) for table in tables)] for film in map(str, FILMS)]
    print_table(["Film", "cosine", "item2vec"], rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("experiments", nargs="+", choices=["ratings", "ranking", "films"])
    for experiment in parser.parse_args().experiments:
        globals()[experiment]()
