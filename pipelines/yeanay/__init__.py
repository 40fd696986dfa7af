"""Batch recommendations on Spark that learn from what people reject as well as from what they like."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from yeanay.common.errors import YeanayError

if TYPE_CHECKING:
    from yeanay.api.evaluation import Evaluation
    from yeanay.api.log import Log
    from yeanay.api.recommender import Recommender
    from yeanay.config.loading import load_config
    from yeanay.nightly.job import run

__all__ = ["Evaluation", "Log", "Recommender", "YeanayError", "load_config", "run"]
_HOMES = {
    "load_config": "config.loading",
    "run": "nightly.job",
    "Evaluation": "api.evaluation",
    "Log": "api.log",
    "Recommender": "api.recommender",
}


def __getattr__(name: str) -> Any:
    """Spark and MLflow take seconds to import, so that waits until they are needed."""
    if name not in _HOMES:
        raise AttributeError(f"module 'yeanay' has no attribute '{name}'")
    return getattr(import_module(f"yeanay.{_HOMES[name]}"), name)
