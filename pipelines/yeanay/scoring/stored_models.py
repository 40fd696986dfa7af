"""Stored models: JSON and Parquet, never pickle. docs/storage.md has the format."""

from typing import Any

import numpy as np
import pyarrow as pa
from pyspark.sql import functions as F

from yeanay.common.errors import YeanayError
from yeanay.common.settings import Record
from yeanay.dataset.blocks import Dataset
from yeanay.feedback import Feedback, key_type
from yeanay.models.base import Fitted
from yeanay.scoring.ranking import Ranking
from yeanay.store.warehouse import read_json, write_json
from yeanay_udfs.data import saved
from yeanay_udfs.data.ids import IdRule
from yeanay_udfs.models.base import ItemModel
from yeanay_udfs.runtime import storage
from yeanay_udfs.runtime.arrays import Array
from yeanay_udfs.runtime.blocks import Blocks, Numbers, OrNone
from yeanay_udfs.runtime.tasks import bind
from yeanay_udfs.stored import first_format, users
from yeanay_udfs.stored.values import Value, model_from_values, model_to_values

MODEL_FORMAT = 2
_DENSE = "dense_"


class IdForm(Record):
    """What decides the spelling of ids, and each user's block."""

    rule: IdRule
    user_key: str

    @classmethod
    def of(cls, feedback: Feedback) -> "IdForm":
        return cls(rule=feedback.id_rule, user_key=key_type(feedback.id_types["user_id"]))


class Description(Record):
    """model.json."""

    format_version: int = MODEL_FORMAT
    settings: dict[str, Any]  # the model's section of the config
    partitions: int
    numbers: dict[str, float]
    words: dict[str, str] = {}
    ids: IdForm | None = None  # Format 1 did not record it.


def save_model(folder: str, model: Fitted, feedback: Feedback, settings: dict[str, Any]) -> None:
    storage.remove_folder(folder)
    storage.make_folder(f"{folder}/users" if model.users else folder)
    description = Description(settings=settings, partitions=feedback.partitions, numbers={}, ids=IdForm.of(feedback))
    by_item = {}
    dense = {}
    for name, value in model_to_values(model.items).items():
        if isinstance(value, str):
            description.words[name] = value
        elif not isinstance(value, np.ndarray):
            description.numbers[name] = float(value)
        elif _DENSE in name:
            dense[name] = value[None]
        else:
            by_item[name] = value
    saved.write_table(f"{folder}/items.parquet", saved.to_table(by_item, item_id=feedback.item_ids))
    if len(feedback.new_item_ids):
        saved.write_table(f"{folder}/new_items.parquet", saved.to_table({}, item_id=feedback.new_item_ids))
    if dense:
        saved.write_table(f"{folder}/dense.parquet", saved.to_table(dense))
    if model.users:
        inputs = (feedback.block_numbers, model.users, feedback.pairs)
        feedback.executors.map(users.save_users, *inputs, folder=f"{folder}/users")
    write_json(f"{folder}/model.json", description.model_dump())  # Last, so that a model with this file is whole.


def _read_json(folder: str) -> dict[str, Any]:
    stored: dict[str, Any] | None = read_json(f"{folder}/model.json")
    if stored is None:
        raise YeanayError(f"There is no stored model at {folder}: run `yeanay train`.")
    if stored["format_version"] > MODEL_FORMAT:
        raise YeanayError(f"{folder} was written by a later yeanay (format {stored['format_version']}): upgrade.")
    return stored


def read_description(folder: str) -> Description:
    return Description.model_validate(_read_json(folder))


def _read_items(folder: str, description: Description) -> tuple[ItemModel[Any], pa.Array]:
    """The item side, and the ids of its catalogue."""
    table = saved.read_table(f"{folder}/items.parquet")
    values: dict[str, Value] = {**description.numbers, **description.words}
    values |= saved.to_arrays(table.drop_columns("item_id"))
    if storage.exists(f"{folder}/dense.parquet"):
        dense = saved.to_arrays(saved.read_table(f"{folder}/dense.parquet"))
        values |= {name: array[0] for name, array in dense.items()}
    if description.format_version == 1:
        stored = _read_json(folder)
        members = description.settings.get("members", {"": description.settings}).values()
        types = [settings.get("type", "risk") for settings in members]  # Only the risk model has no type.
        values = first_format.upgrade(values, stored["scorer"], stored["fold_in"], types)
    return model_from_values(values), table["item_id"].combine_chunks()


def _respell(item_ids: pa.Array, rule: IdRule) -> tuple[pa.Array, Array]:
    """Today's id of each stored item, and whether it is retired: it has no id today, or another item has that id."""
    ids = item_ids.to_pylist()
    taken = set(ids)
    is_retired = np.zeros(len(ids), bool)
    for number, stored in enumerate(ids):
        made = rule.make_id(stored)
        if made is None or (made != stored and made in taken):
            is_retired[number] = True
        else:
            ids[number] = made
            taken.add(made)
    return pa.array(ids, pa.large_string()), is_retired


def _load_users(folder: str, model: ItemModel[Any], feedback: Feedback, has_same_ids: bool) -> Blocks[object] | None:
    names = (name for name in storage.list_folder(folder) if not name.startswith("."))
    files = tuple(int(name.removesuffix(".parquet")) for name in names)
    if not files:
        return None
    executors = feedback.executors
    shared = executors.share(model)
    if has_same_ids:
        return executors.map(
            users.load_users, feedback.block_numbers, feedback.pairs, shared, folder=folder, files=files
        )
    call = bind(users.place_rows, Numbers(files), folder=folder, id_rule=feedback.id_rule)
    rows = executors.to_frame(call, "user_id string, is_respelt boolean, file int, row int")
    rows = rows.withColumn("user_id", feedback.as_key(F.col("user_id"), "user_id")).dropna()
    places = executors.by_user(users.collect_places, rows, feedback.partitions)
    return executors.map(users.load_moved_users, feedback.pairs, OrNone(places), shared, folder=folder, files=files)


def load_model(folder: str, dataset: Dataset, training: bool = False) -> tuple[Fitted, Feedback]:
    """The model, and today's feedback over its catalogue: all of it, or the training split."""
    description = read_description(folder)
    model, item_ids = _read_items(folder, description)
    dataset = dataset.with_partitions(description.partitions)
    seen_count = len(item_ids)
    if storage.exists(f"{folder}/new_items.parquet"):
        item_ids = pa.concat_arrays(
            [item_ids, saved.read_table(f"{folder}/new_items.parquet")["item_id"].combine_chunks()]
        )
    retired = None
    if description.ids is None or description.ids.rule != dataset.config.input.id_rule:
        item_ids, retired = _respell(item_ids, dataset.config.input.id_rule)
    feedback = dataset.training if training else dataset.over(item_ids[:seen_count], item_ids[seen_count:], retired)
    if not feedback.all_item_ids.equals(item_ids) or feedback.item_count != seen_count:
        raise YeanayError("Events were reloaded or erased, or items changed, since training: run `yeanay train` again.")
    has_same_ids = description.ids == IdForm.of(feedback)
    return Fitted(model, _load_users(f"{folder}/users", model, feedback, has_same_ids)), feedback


def load_ranking(folder: str, dataset: Dataset, caution: float) -> Ranking:
    """The model in a run's folder, under today's feedback and rules."""
    model, feedback = load_model(f"{folder}/model", dataset)
    risk = load_model(f"{folder}/risk", dataset)[0] if caution and not model.items.has_own_risk else None
    return Ranking(feedback, model, dataset.config.recommend, risk, caution)
