"""The table of model types. A new model is one file here and one line below."""

import re
from typing import Any

from pydantic import ValidationError

from yeanay.common.errors import suggest
from yeanay.models.als import Als
from yeanay.models.base import Model
from yeanay.models.baseline import Baseline
from yeanay.models.blend import Blend
from yeanay.models.bpr import Bpr
from yeanay.models.buy_again import BuyAgain
from yeanay.models.content import Content
from yeanay.models.ease import Ease
from yeanay.models.graph_filter import GraphFilter
from yeanay.models.graphs import Neighbours, NextItem
from yeanay.models.item2vec import Item2Vec
from yeanay.models.knn import ItemKnn, UserKnn
from yeanay.models.mf import Mf
from yeanay.models.neumf import NeuMf
from yeanay.models.popularity import Popularity
from yeanay.models.signed_als import SignedAls
from yeanay.models.svd import Svd
from yeanay.models.trending import Trending

__all__ = ["BASELINES", "MODEL_TYPES", "Model", "parse_models"]

BASELINES = ("popularity", "trending", "buy_again", "baseline")
MODEL_TYPES: dict[str, type[Model]] = {
    "popularity": Popularity,
    "trending": Trending,
    "buy_again": BuyAgain,
    "baseline": Baseline,
    "als": Als,
    "signed_als": SignedAls,
    "bpr": Bpr,
    "ease": Ease,
    "item_knn": ItemKnn,
    "user_knn": UserKnn,
    "neighbours": Neighbours,
    "next_item": NextItem,
    "graph_filter": GraphFilter,
    "content": Content,
    "item2vec": Item2Vec,
    "svd": Svd,
    "mf": Mf,
    "neumf": NeuMf,
    "blend": Blend,
}


def _parse_model(name: str, settings: Any, by_time: bool) -> Model:
    if isinstance(settings, Model):
        return settings
    if not re.fullmatch(r"[A-Za-z][\w-]*", name, re.ASCII) or name == "best":
        raise ValueError(f"'{name}' cannot name a model: use letters, digits, - and _, and not 'best'")
    if not isinstance(settings, dict | None):
        raise ValueError(f"{name} should hold settings such as {{rank: 64}}, not {settings!r}")
    settings = {"type": name} | (settings or {})
    kind = str(settings["type"])
    if kind not in MODEL_TYPES:
        raise ValueError(f"'{kind}' is not a model type; {suggest(kind, MODEL_TYPES)}")
    if name in BASELINES and kind != name:
        raise ValueError(f"the name '{name}' is kept for the baseline of that type")
    if "recency" in MODEL_TYPES[kind].model_fields and settings.get("recency") is None:
        settings["recency"] = by_time
    try:
        return MODEL_TYPES[kind].model_validate(settings, context={"by_time": by_time})
    except ValidationError as error:
        located: Any = [problem | {"loc": (name, *problem["loc"])} for problem in error.errors()]
        raise ValidationError.from_exception_data(error.title, located) from None


def parse_models(models: Any, by_time: bool = False) -> dict[str, Model]:
    """Settings by name."""
    if isinstance(models, list) and all(isinstance(name, str) for name in models):
        models = dict.fromkeys(models)
    if not isinstance(models, dict | None):
        raise ValueError("should hold each model's settings under its name, such as 'bpr: {rank: 64}'")
    return {str(name): _parse_model(str(name), own, by_time) for name, own in (models or {}).items()}
