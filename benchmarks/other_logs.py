"""Whole nights at default settings on four real logs: the models against popularity, and what `caution: auto` buys.

python benchmarks/other_logs.py
"""

import contextlib
import io
import tempfile

import yeanay
from common import print_table, real_config

MODELS = "models={blend: {}, als: {}, bpr: {}, plain_bpr: {type: bpr, negatives: false}}"
RANDOM_SPLIT = "split={by: random, validation: 0.1, test: 0.2}"
SPLITS = {"ML-1M": [RANDOM_SPLIT], "Online Retail": [], "KuaiRand": [], "MovieTweetings": [RANDOM_SPLIT]}


def main() -> None:
    rows = []
    for log, split in SPLITS.items():
        with tempfile.TemporaryDirectory() as warehouse, contextlib.redirect_stdout(io.StringIO()):
            config = real_config(
                log, f"warehouse={warehouse}", MODELS, "recommend={model: best, caution: auto}", *split
            )
            comparison = yeanay.run(config).comparison
        for name in config.models:
            ndcg, fdr = comparison.figure(name, "ndcg"), comparison.figure(name, "fdr")
            cells = ["0", "", ""]
            if cautious := comparison.results.get(f"{name}+caution"):
                lost, cut = (cautious.differences[name][metric] for metric in ("ndcg", "fdr"))
                margin = (lost.high - lost.value) / ndcg.value
                cells = [
                    f"{cautious.option.caution:g}",
                    f"{lost.value / ndcg.value:+.1%} ± {margin:.1%}",
                    f"{cut.value / fdr.value:+.0%}",
                ]
            rows.append([log, name + " (won)" * (name == comparison.winner.model), ndcg.value, fdr.value, *cells])
    print_table(["Log", "Model", "nDCG@10", "FDR@10", "auto caution", "its nDCG", "its FDR"], rows)


if __name__ == "__main__":
    main()
