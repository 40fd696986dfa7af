"""Stored models: JSON and Parquet, never pickle. docs/storage.md has the format."""

from typing import Any

import numpy as np

from yeanay.errors import YeanayError
from yeanay.feedback import Feedback
from yeanay.models.base import Fitted
from yeanay.warehouse import read_json, write_json
from yeanay_udfs import saved, storage

FORMAT_VERSION = 1


def require_known_format(description: dict[str, Any], place: str) -> None:
    if description["format_version"] > FORMAT_VERSION:
        raise YeanayError(f"{place} was written by a later yeanay (format {description['format_version']}): upgrade.")


def save_model(folder: str, model: Fitted, feedback: Feedback, settings: dict[str, Any]) -> None:
    storage.remove_folder(folder)
    storage.make_folder(f"{folder}/users" if model.users else folder)
    numbers = {name: float(value) for name, value in model.items.items() if np.ndim(value) == 0}
    arrays = {name: value for name, value in model.items.items() if name not in numbers}
    saved.write_rows(f"{folder}/items.parquet", "item_id", feedback.item_ids, arrays)
    if model.users:
        feedback.executors.map(saved.save_users, model.users, feedback.pairs, folder=f"{folder}/users")
    description = {
        "format_version": FORMAT_VERSION,
        "scorer": model.scorer,
        "relevance": model.relevance,
        "numbers": numbers,
        "has_users": model.users is not None,
        "partitions": feedback.partitions,
        "settings": settings,
    }
    write_json(f"{folder}/model.json", description)  # Last, so that a model with this file is whole.


def load_model(folder: str, feedback: Feedback) -> Fitted:
    """The model, for the feedback that it was fitted on."""
    description = read_json(f"{folder}/model.json")
    if description is None:
        raise YeanayError(f"There is no stored model at {folder}: run `yeanay train`.")
    require_known_format(description, folder)
    items = saved.read_rows(f"{folder}/items.parquet", "item_id", feedback.item_ids)
    users = None
    if description["has_users"]:
        users = feedback.executors.map(saved.load_users, feedback.pairs, folder=f"{folder}/users")
    numbers = {name: np.float64(value) for name, value in description["numbers"].items()}
    return Fitted(description["scorer"], items | numbers, users, description["relevance"])
