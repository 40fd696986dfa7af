"""Turns a fitted model, or a block's user state, into flat named values and back.

A field is stored under its own name, also where it belongs to a nested record. The entries of a tuple get their place
as a suffix, and everything of a blend's members the prefix `member0_`, `member1_` and so on.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, TypeAlias, get_origin, get_type_hints

from yeanay_udfs.models.als import ExplicitAlsModel
from yeanay_udfs.models.base import ItemModel
from yeanay_udfs.models.baseline import BaselineModel
from yeanay_udfs.models.blend import BlendModel, BlendUsers, Ensemble
from yeanay_udfs.models.bpr import BprModel
from yeanay_udfs.models.buy_again import BuyAgainModel
from yeanay_udfs.models.content import ContentModel
from yeanay_udfs.models.ease import EaseModel
from yeanay_udfs.models.graph import GraphModel
from yeanay_udfs.models.graph_filter import GraphFilterModel
from yeanay_udfs.models.item2vec import Item2VecModel
from yeanay_udfs.models.item_knn import ItemKnnModel
from yeanay_udfs.models.learned_blend import LearnedBlendModel
from yeanay_udfs.models.liked_before import LikedBeforeModel
from yeanay_udfs.models.mf import MfModel, TemporalMfModel
from yeanay_udfs.models.neumf import NeuMfModel
from yeanay_udfs.models.popularity import PopularityModel
from yeanay_udfs.models.risk import RiskModel
from yeanay_udfs.models.svd import SvdModel
from yeanay_udfs.models.trending import TrendingModel
from yeanay_udfs.models.user_knn import UserKnnModel
from yeanay_udfs.models.weighted_als import WeightedAlsModel
from yeanay_udfs.runtime.arrays import Array
from yeanay_udfs.runtime.records import field_names, is_record

Value: TypeAlias = Array | float | str

# A new kind of fitted model is one line here.
_MODELS: tuple[type[ItemModel[Any]], ...] = (
    BaselineModel,
    BlendModel,
    BprModel,
    BuyAgainModel,
    ContentModel,
    EaseModel,
    ExplicitAlsModel,
    GraphFilterModel,
    GraphModel,
    Item2VecModel,
    ItemKnnModel,
    LearnedBlendModel,
    LikedBeforeModel,
    MfModel,
    NeuMfModel,
    PopularityModel,
    RiskModel,
    SvdModel,
    TemporalMfModel,
    TrendingModel,
    UserKnnModel,
    WeightedAlsModel,
)
_BY_KIND = {model.kind: model for model in _MODELS}


def with_prefix(values: Mapping[str, Value], prefix: str) -> dict[str, Value]:
    return {prefix + name: value for name, value in values.items()}


def under_prefix(values: Mapping[str, Value], prefix: str) -> dict[str, Value]:
    return {name.removeprefix(prefix): value for name, value in values.items() if name.startswith(prefix)}


def member_prefix(number: int) -> str:
    return f"member{number}_"


def _flatten(record: object) -> dict[str, Value]:
    values: dict[str, Value] = {}
    for name in field_names(type(record)):
        value = getattr(record, name)
        if is_record(type(value)):
            values |= _flatten(value)
        elif isinstance(value, tuple):
            values |= {f"{name}{place}": entry for place, entry in enumerate(value)}
        elif value is not None:
            values[name] = value
    return values


def _numbered(values: Mapping[str, Value], pattern: str) -> range:
    """The numbers from 0 for which the pattern names a value."""
    count = 0
    while pattern.format(count) in values:
        count += 1
    return range(count)


def _unflatten(kind: type, values: Mapping[str, Value]) -> Any:
    """Values that the record has no field for are ignored, and a field without a value keeps its default."""
    hints = get_type_hints(kind)
    fields: dict[str, object] = {}
    for name in field_names(kind):
        hint = hints[name]
        if is_record(hint):
            fields[name] = _unflatten(hint, values)
        elif get_origin(hint) is tuple:
            fields[name] = tuple(values[f"{name}{place}"] for place in _numbered(values, name + "{}"))
        elif name in values:
            fields[name] = hint(values[name]) if hint in (bool, int, float) else values[name]
    return kind(**fields)


def model_to_values(model: ItemModel[Any]) -> dict[str, Value]:
    values: dict[str, Value] = {"kind": model.kind}
    if not isinstance(model, Ensemble):
        return values | _flatten(model)
    for number, member in enumerate(model.members):
        values |= with_prefix(model_to_values(member), member_prefix(number))
    if isinstance(model, BlendModel):
        return values | {f"{member_prefix(number)}blend_weight": weight for number, weight in enumerate(model.weights)}
    return values | _flatten(replace(model, members=()))


def model_from_values(values: Mapping[str, Value]) -> ItemModel[Any]:
    model: ItemModel[Any] = _unflatten(_BY_KIND[str(values["kind"])], values)
    if not isinstance(model, Ensemble):
        return model
    stored = [under_prefix(values, member_prefix(number)) for number in _numbered(values, "member{}_kind")]
    members = tuple(map(model_from_values, stored))
    if isinstance(model, BlendModel):
        return BlendModel(members, tuple(float(member["blend_weight"]) for member in stored))
    return replace(model, members=members)


def users_to_values(users: object) -> dict[str, Value]:
    if not isinstance(users, BlendUsers):
        return _flatten(users)
    values: dict[str, Value] = {}
    for number, member in enumerate(users.members):
        values |= with_prefix(_flatten(member), member_prefix(number))
    return values


def users_from_values(model: ItemModel[Any], values: Mapping[str, Value]) -> object:
    if not isinstance(model, Ensemble):
        return _unflatten(model.users_type, values) if model.users_type else None
    own = (under_prefix(values, member_prefix(number)) for number in range(len(model.members)))
    return BlendUsers(tuple(map(users_from_values, model.members, own)))
