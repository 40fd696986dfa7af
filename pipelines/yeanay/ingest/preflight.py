"""Finds the commonest mistakes in the input from one file's first lines, before Spark has taken seconds to start."""

from contextlib import suppress

import pyarrow as pa
import pyarrow.parquet as pq

from yeanay.common.columns import column_name, distinct_names
from yeanay.common.errors import YeanayError, suggest
from yeanay.config.sources import Input
from yeanay.ingest.layouts import read_head
from yeanay.ingest.listing import folder_columns, is_delta_table, list_files
from yeanay_udfs.runtime import storage


def _columns_of(uri: str, source: Input, size: int) -> list[str] | None:
    """None where only reading all the rows can tell."""
    head = read_head(uri, source, size)
    if head is None or head.layout.format == "json":
        return None
    if head.layout.format == "csv":
        return list(head.layout.names)
    with suppress(pa.ArrowException), storage.open_file(uri) as file:
        return distinct_names(pq.read_schema(file).names)
    return None


def check_first_file(source: Input) -> None:
    """For an input that nothing has been ingested from. Later, its files may be gone or differ from each other."""
    path = source.path
    if not path or is_delta_table(source):
        return
    listing = list_files(source)
    if not listing:
        raise YeanayError(f"input.path {path} {'is empty' if storage.exists(path) else 'matches no file'}.")
    ends = dict.fromkeys([min(listing), max(listing)])
    found = [_columns_of(uri, source, listing[uri].size) for uri in ends]
    if None in found:
        return
    own = [name for names in found for name in names or ()] + [name for uri in ends for name in folder_columns(uri)]
    known = {name.lower(): name for name in (*own, *map(column_name, source.derive))}
    for role, name in source.columns.model_dump(exclude_none=True).items():
        if not known.keys() & {column_name(name).lower(), column_name(name.partition(".")[0]).lower()}:
            raise YeanayError(
                f"input.columns.{role} is '{name}', which is not a column; {suggest(name, known.values())}"
            )
