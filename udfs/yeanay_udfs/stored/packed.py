"""The one file of a pyfunc: the catalogue, the item sides of the model and of the risk model, and how to rank."""

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from yeanay_udfs.data.catalogue import Catalogue
from yeanay_udfs.data.ids import IdRule
from yeanay_udfs.models.risk import RiskModel
from yeanay_udfs.ranking.sides import ItemSide, Plan
from yeanay_udfs.runtime.array_files import ArrayReader, write_arrays
from yeanay_udfs.runtime.records import field_names
from yeanay_udfs.runtime.storage import WholeFile, open_file
from yeanay_udfs.stored import first_format
from yeanay_udfs.stored.values import Value, model_from_values, model_to_values, under_prefix, with_prefix


@dataclass(frozen=True)
class Packed:
    items: ItemSide
    plan: Plan
    id_rule: IdRule
    latest: int  # the log's last time
    ratings: Mapping[str, float]  # the mean by label


def write_packed(path: str, packed: Packed) -> None:
    items = packed.items
    catalogue = {name: getattr(items.catalogue, name) for name in field_names(Catalogue)}
    values = with_prefix(catalogue, "catalogue.") | with_prefix(model_to_values(items.model), "model.")
    if items.risk:
        values |= with_prefix(model_to_values(items.risk), "risk.")
    arrays = {name: value for name, value in values.items() if isinstance(value, np.ndarray | pa.Array)}
    description = {
        "plan": packed.plan._asdict(),
        "id_rule": asdict(packed.id_rule),
        "latest": packed.latest,
        "ratings": packed.ratings,
        "scalars": {name: value for name, value in values.items() if name not in arrays},
    }
    with WholeFile(path) as file:
        write_arrays(file, arrays | {"description": pa.array([json.dumps(description)])})


def _upgraded(values: dict[str, Value], description: Mapping[str, Any]) -> dict[str, Value]:
    model = first_format.upgrade(under_prefix(values, "model."), description["plan"]["scorer"], description["fold_in"])
    risk = {"risk.kind": RiskModel.kind} if under_prefix(values, "risk.") else {}
    return {**values, **with_prefix(model, "model."), **risk}


def read_packed(path: str) -> Packed:
    with open_file(path) as file:
        reader = ArrayReader(file)
        arrays = reader.read(reader.names)
    description = json.loads(arrays["description"].tolist()[0])
    values: dict[str, Value] = {**arrays, **description.get("scalars", {})}
    if "scalars" not in description:
        values = _upgraded(values, description)
    fields: dict[str, Any] = under_prefix(values, "catalogue.")
    catalogue = Catalogue(**fields)
    risk = model_from_values(under_prefix(values, "risk.")) if "risk.kind" in values else None
    assert risk is None or isinstance(risk, RiskModel)
    items = ItemSide(catalogue, model_from_values(under_prefix(values, "model.")), risk)
    plan = Plan(**{name: description["plan"][name] for name in Plan._fields if name in description["plan"]})
    rule = description.get("id_rule", {"missing": (), "strips_floats": True})
    id_rule = IdRule(tuple(rule["missing"]), rule["strips_floats"])
    return Packed(items, plan, id_rule, description["latest"], description["ratings"])
