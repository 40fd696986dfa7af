"""A model's user state as Parquet, one file a block, with each user's id."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from yeanay_udfs.data.catalogue import find_ids
from yeanay_udfs.data.ids import IdRule
from yeanay_udfs.data.pairs import Pairs
from yeanay_udfs.data.saved import read_table, to_arrays, to_table, write_table
from yeanay_udfs.models.base import ItemModel
from yeanay_udfs.runtime.arrays import Array
from yeanay_udfs.stored.values import users_from_values, users_to_values


def _path(folder: str, block: int) -> str:
    return f"{folder}/{block}.parquet"


def save_users(block: int, users: object, pairs: Pairs, *, folder: str) -> None:
    """Only those who have pairs: the others' state is no more than its random start."""
    rows = np.flatnonzero(np.diff(pairs.indptr))
    arrays = {name: np.asarray(array)[rows] for name, array in users_to_values(users).items()}
    write_table(_path(folder, block), to_table(arrays, user_id=pairs.user_ids.take(rows)))


def _zeros_like(stored: Mapping[str, Array], user_count: int) -> dict[str, Array]:
    return {name: np.zeros((user_count, *array.shape[1:]), array.dtype) for name, array in stored.items()}


def _copy_rows(stored: Mapping[str, Array], rows: Array, arrays: Mapping[str, Array], users: Array) -> None:
    for name, array in arrays.items():
        array[users] = stored[name][rows]


def load_users(block: int, pairs: Pairs, model: ItemModel[Any], *, folder: str, files: tuple[int, ...]) -> object:
    """The state of today's users of a block, from the file of the same block. Those whom it lacks get zeros."""
    table = read_table(_path(folder, block if block in files else files[0]))
    stored = to_arrays(table.drop_columns("user_id"))
    rows = find_ids(pairs.user_ids, table["user_id"].combine_chunks())
    arrays = _zeros_like(stored, pairs.user_count)
    _copy_rows(stored, rows[rows >= 0], arrays, rows >= 0)
    return users_from_values(model, arrays)


# Where ids were made differently when the model was stored, its users hash to other blocks today. Then each stored
# user's place is sent to today's block, which reads the state from there.


@dataclass(frozen=True)
class StoredPlaces:
    user_ids: pa.LargeStringArray
    files: Array
    rows: Array


def place_rows(file: int, *, folder: str, id_rule: IdRule) -> Iterator[pa.Table]:
    stored_ids = read_table(_path(folder, file), ["user_id"])["user_id"].to_pylist()
    ids = [id_rule.make_id(stored) for stored in stored_ids]
    yield pa.table(
        {
            "user_id": pa.array(ids, pa.string()),
            "is_respelt": pa.array([made != stored for made, stored in zip(ids, stored_ids, strict=True)], pa.bool_()),
            "file": np.full(len(ids), file, np.int32),
            "row": np.arange(len(ids), dtype=np.int32),
        }
    )


def collect_places(rows: pa.Table) -> StoredPlaces:
    """Where several stored users have one id today, the one who was already spelt that way comes first."""
    rows = rows.sort_by([(name, "ascending") for name in ("is_respelt", "file", "row")])
    user_ids = rows["user_id"].cast(pa.large_string()).combine_chunks()
    return StoredPlaces(user_ids, rows["file"].to_numpy(), rows["row"].to_numpy())


def load_moved_users(
    pairs: Pairs, places: StoredPlaces | None, model: ItemModel[Any], *, folder: str, files: tuple[int, ...]
) -> object:
    """As `load_users`, from whichever files hold the block's users."""

    def read(file: int) -> dict[str, Array]:
        return to_arrays(read_table(_path(folder, file)).drop_columns("user_id"))

    arrays = _zeros_like(read(files[0]), pairs.user_count)
    if places:
        found = find_ids(pairs.user_ids, places.user_ids)
        for file in np.unique(places.files):
            users = np.flatnonzero((found >= 0) & (places.files[found] == file))
            _copy_rows(read(file), places.rows[found[users]], arrays, users)
    return users_from_values(model, arrays)
