"""Stored models: JSON and Parquet, never pickle. docs/storage.md has the format."""

from typing import Any

import numpy as np

from yeanay.common.errors import YeanayError
from yeanay.dataset.blocks import Dataset
from yeanay.feedback import Feedback
from yeanay.models.base import Fitted
from yeanay.store.warehouse import FORMAT_VERSION, read_json, require_known_format, write_json
from yeanay_udfs.data import saved
from yeanay_udfs.runtime import storage
from yeanay_udfs.runtime.arrays import DENSE


def save_model(folder: str, model: Fitted, feedback: Feedback, settings: dict[str, Any]) -> None:
    storage.remove_folder(folder)
    storage.make_folder(f"{folder}/users" if model.users else folder)
    numbers = {name: float(value) for name, value in model.items.items() if np.ndim(value) == 0}
    dense = {name: value[None] for name, value in model.items.items() if DENSE in name and name not in numbers}
    by_item = {name: value for name, value in model.items.items() if name not in numbers and name not in dense}
    saved.write_rows(f"{folder}/items.parquet", {"item_id": feedback.item_ids} | by_item)
    if dense:
        saved.write_rows(f"{folder}/dense.parquet", dense)
    if model.users:
        feedback.executors.map(saved.save_users, model.users, feedback.pairs, folder=f"{folder}/users")
    description = {
        "format_version": FORMAT_VERSION,
        "scorer": model.scorer,
        "relevance": model.relevance,
        "fold_in": model.fold_in,
        "numbers": numbers,
        "partitions": feedback.partitions,
        "settings": settings,
    }
    write_json(f"{folder}/model.json", description)  # Last, so that a model with this file is whole.


def read_description(folder: str) -> dict[str, Any]:
    description: dict[str, Any] | None = read_json(f"{folder}/model.json")
    if description is None:
        raise YeanayError(f"There is no stored model at {folder}: run `yeanay train`.")
    require_known_format(description, folder)
    return description


def load_model(folder: str, dataset: Dataset, training: bool = False) -> tuple[Fitted, Feedback]:
    """The model, and today's feedback over its catalogue: all of it, or the training split."""
    description, items = read_description(folder), saved.read_rows(f"{folder}/items.parquet")
    dataset, item_ids = dataset.with_partitions(description["partitions"]), items.pop("item_id")
    feedback = dataset.training if training else dataset.over(item_ids)
    if not feedback.item_ids.equals(item_ids):
        raise YeanayError("Events were reloaded or erased since training: run `yeanay train` again.")
    items |= {name: np.float64(value) for name, value in description["numbers"].items()}
    if storage.exists(f"{folder}/dense.parquet"):
        items |= {name: value[0] for name, value in saved.read_rows(f"{folder}/dense.parquet").items()}
    users = None
    if files := [name for name in storage.list_folder(f"{folder}/users") if not name.startswith(".")]:
        users = feedback.executors.map(saved.load_users, feedback.pairs, folder=f"{folder}/users", any_file=files[0])
    return Fitted(description["scorer"], items, users, description["relevance"], description["fold_in"]), feedback
