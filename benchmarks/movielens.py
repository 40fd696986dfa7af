"""ML-1M by the published protocol: a random fifth held out, all training pairs excluded, the mean of five seeds.

python benchmarks/movielens.py founding    every event as a like, likes only, and likes with dislikes
python benchmarks/movielens.py shipped     conf/movielens.yaml, and the default settings
"""

import argparse
from collections import defaultdict
from dataclasses import replace

import numpy as np

from common import SEEDS, mean_rows, model, packed, print_table, real_config
from yeanay.config.schema import Config
from yeanay.dataset.blocks import Dataset
from yeanay.evaluation.metrics import measure
from yeanay.feedback import Feedback
from yeanay.models.base import Fitted
from yeanay_udfs.data.pairs import summarise
from yeanay_udfs.data.times import ALL_TIME

FIGURES = [("precision", 3), ("precision", 5), ("fdr", 3), ("fdr", 5), ("ndcg", 10)]
HEADER = ["P@3", "P@5", "FDR@3", "FDR@5", "nDCG@10"]
CAUTIONS = (0.0, 8.0, 24.0, 48.0, 64.0)


def scores(
    data: Dataset, fitted: Fitted, risk: Fitted | None = None, cautions: tuple[float, ...] = (0.0,)
) -> list[list[float]]:
    config: Config = data.config
    measured = measure(
        data.training, data.holdouts, fitted, config.recommend, config.ks, risk, cautions, with_auc=False
    )
    return [[at_caution.at(*figure).value for figure in FIGURES] for at_caution in measured["test"].values()]


def all_liked(training: Feedback) -> Feedback:
    """The same training pairs, each read as a like."""

    item_count = training.item_count

    def relabel(pairs):
        liked = replace(pairs, label=np.ones_like(pairs.label), confidence=np.ones_like(pairs.confidence))
        return liked, summarise(liked, item_count, ALL_TIME)

    return replace(training, resolved=training.executors.map(relabel, training.pairs))


def founding(data: Dataset, seed: int) -> dict[str, list[float]]:
    likes_only = {"BPR": model(type="bpr", negatives=False), "WMF": model(type="signed_als", negatives=False)}
    everything, training = all_liked(data.training), data.training
    runs = {
        "BPR, every event a like": (likes_only["BPR"], everything),
        "BPR, likes only": (likes_only["BPR"], training),
        "BPR, likes and dislikes": (model(type="bpr"), training),
        "WMF, every event a like": (likes_only["WMF"], everything),
        "WMF, likes only": (likes_only["WMF"], training),
        "WMF case 1, dislikes as confident zeros": (
            model(type="signed_als", negative_target=0, negative_weight=2),
            training,
        ),
        "WMF case 2, dislikes as -1": (model(type="signed_als"), training),
    }
    return {name: scores(data, each.fit(feedback, seed))[0] for name, (each, feedback) in runs.items()}


def shipped(data: Dataset, seed: int) -> dict[str, list[float]]:
    config, rows = data.config, {}
    defaults = {"default bpr": model(type="bpr"), "default item_knn": model(type="item_knn")}
    defaults |= {f"default bpr, {count} partition(s)": model(type="bpr", partitions=count) for count in (1, 32)}
    for name, each in (config.models | defaults).items():
        own = data.with_partitions(each.own_partitions)
        fitted = each.fit(own.training, seed)
        if name != config.recommend.model:
            rows[name] = scores(own, fitted)[0]
            continue
        cautions = tuple(sorted({*CAUTIONS, config.recommend.caution}))
        curve = scores(own, fitted, config.recommend.risk.fit(own.training, seed), cautions)
        for caution, figures in zip(cautions, curve, strict=True):
            rows[f"{name}, caution {caution:g}{' (published)' * (caution == config.recommend.caution)}"] = figures
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("experiment", choices=["founding", "shipped"])
    experiment, figures = globals()[parser.parse_args().experiment], defaultdict(list)
    for seed in SEEDS:
        with packed(real_config("ML-1M", f"seed={seed}")) as data:
            for name, row in experiment(data, seed).items():
                figures[name].append(row)
    print_table(["Model", *HEADER], mean_rows(figures))


if __name__ == "__main__":
    main()
