"""Opens a source, whether it is files or a table: the log for a night, or all of a side table."""

import pyarrow as pa
from pyspark.errors import AnalysisException
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from yeanay.common.columns import MALFORMED, find_column
from yeanay.common.errors import YeanayError, first_line
from yeanay.config.sources import History, Lookup, Source
from yeanay.ingest.files import read_files
from yeanay.ingest.ids import with_ids
from yeanay.ingest.ledger import Ledger
from yeanay.ingest.listing import is_delta_table, list_files, may_be_empty
from yeanay.ingest.plan import Mode, files_to_scan
from yeanay.ingest.reading import FILLER, Reading
from yeanay.ingest.scanning import Scanner
from yeanay.ingest.schemas import union
from yeanay.ingest.tables import read_table
from yeanay.spark.executors import Executors
from yeanay.store.warehouse import delta_sql_name
from yeanay_udfs.data.ids import IdRule
from yeanay_udfs.runtime import storage

_ROW_BYTES = 100  # about


def open_source(
    executors: Executors,
    source: Source,
    key: str,
    ledger: Ledger,
    mode: Mode = Mode.NEW,
    history: History | None = None,
    preview: bool = False,
) -> Reading:
    """The plan for what the ledger does not cover, with its rows. `key` is the source's in the config."""
    path = source.path or ""
    try:
        if source.table:
            return read_table(executors.spark, source.table, source.table, ledger, mode, history)
        if is_delta_table(source):
            return read_table(executors.spark, delta_sql_name(path), path, ledger, mode, history)
        listing = list_files(source)
        if not listing and not (ledger.batch and may_be_empty(path)):
            raise YeanayError(f"{key}.path {path} {'is empty' if storage.exists(path) else 'matches no file'}.")
        new_bytes = sum(listing[uri].size for uri in files_to_scan(ledger, listing, mode))
        run_each = executors.for_rows(new_bytes // _ROW_BYTES).run_each
        scanner = Scanner(source, listing, executors.scratch.new_folder, run_each, preview)
        reading = read_files(executors.spark, source, scanner.plan(ledger, mode, history))
    except (AnalysisException, OSError, pa.ArrowException) as error:
        raise YeanayError(f"Cannot read {key} {source.table or path}: {first_line(error)}.") from error
    if not reading.frames and not ledger.batch:
        raise YeanayError(f"{key}.path {path} has no rows.")
    return reading


def without_filler(rows: DataFrame) -> DataFrame:
    return rows.where(~F.col(MALFORMED).eqNullSafe(FILLER))


def read_source(executors: Executors, source: Source, key: str = "input") -> DataFrame:
    """All of a source's rows."""
    reading = open_source(executors, source, key, Ledger())
    return without_filler(union([frame.rows for frame in reading.frames]))


def read_lookup(executors: Executors, source: Lookup, key: str, id_rule: IdRule) -> DataFrame:
    """A side table, with a text column for each role under its `columns`. `id_rule` is the log's."""
    rows = read_source(executors, source, key)
    keys = {role: f"{key}.columns.{role}" for role in source.columns}
    found = rows.select(
        *(F.col(find_column(rows, keys[role], name)).alias(role) for role, name in source.columns.items())
    )
    id_keys = {role: keys[role] for role in keys if role in ("user", "item")}
    return with_ids(found, id_keys, id_rule).select(*(F.col(role).cast("string") for role in keys))
