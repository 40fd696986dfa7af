"""A command's own MLflow run, which shows only the figures that people compare nights by."""

import json
import math
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from yeanay.config.schema import Config
from yeanay.store.tracking import Run, Tracker

_AT_K = ("ndcg", "precision", "recall", "hit_rate", "fdr", "coverage", "category_diversity")
_DIFFERENCES = ("ndcg_at_{}_minus_trending", *(f"{name}_at_{{}}_minus_twin" for name in ("ndcg", "precision", "fdr")))
_MEASURED = ("hits_per_1000", "dislikes_per_1000", "rmse", "log_loss")
_OTHERS = (
    *("caution", "users", "items", "rows_accepted", "rows_rejected", "events_new", "total_seconds"),
    *("turnover", "last_lists_hits_per_1000", "last_lists_dislikes_per_1000"),
)


def headline_metrics(config: Config) -> set[str]:
    """At most 30 names."""
    k = config.recommend.k
    measured = [*(f"{name}_at_{k}" for name in _AT_K), *(name.format(k) for name in _DIFFERENCES), *_MEASURED]
    if config.similar:
        measured.append(f"similar_next_like_rate_at_{config.similar.k}")
    prefix = "validation_" if config.split.test == 0 else ""
    return {*(prefix + name for name in measured), f"validation_ndcg_at_{k}", *_OTHERS}


class NightRun(Run):
    """All its figures go into an artifact as it ends."""

    def __init__(self, tracker: Tracker, run_id: str, config: Config, command: str) -> None:
        super().__init__(tracker, run_id)
        self._shown = headline_metrics(config)
        self._artifact = "metrics.json" if command == "run" else f"metrics-{command}.json"
        self._figures: dict[str, float] = {}

    def log_metrics(self, values: Mapping[str, float], prefix: str = "") -> None:
        figures = {prefix + name: float(value) for name, value in values.items() if math.isfinite(value)}
        self._figures |= figures
        if shown := {name: figures[name] for name in figures.keys() & self._shown}:
            super().log_metrics(shown)

    @contextmanager
    def active(self) -> Iterator[Run]:
        started = time.perf_counter()
        with super().active():
            try:
                yield self
            finally:
                self.log_metrics({"total_seconds": time.perf_counter() - started})
                self.log_text(json.dumps(self._figures, indent=1, sort_keys=True), self._artifact)
