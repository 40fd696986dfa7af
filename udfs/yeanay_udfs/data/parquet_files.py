"""Makes a copy of a Parquet file readable by Spark, which lacks some of the types that pandas and pyarrow write."""

import hashlib
import re

import pyarrow as pa
import pyarrow.parquet as pq

from yeanay_udfs.runtime.storage import WholeFile, open_file

_UNKNOWN_TO_SPARK = re.compile(r"timeUnit=nanoseconds|^Time\(|^Null|^Float16|^UUID")


def _readable_type(kind: pa.DataType) -> pa.DataType:
    if pa.types.is_time(kind) or pa.types.is_null(kind):
        return pa.string()
    if pa.types.is_float16(kind):
        return pa.float32()
    if pa.types.is_timestamp(kind):
        return pa.timestamp("us", kind.tz)
    if pa.types.is_struct(kind):
        return pa.struct([field.with_type(_readable_type(field.type)) for field in kind])
    if pa.types.is_list(kind) or pa.types.is_large_list(kind):
        return pa.list_(_readable_type(kind.value_type))
    return kind.storage_type if isinstance(kind, pa.BaseExtensionType) else kind


def make_readable(uri: str) -> tuple[int, str]:
    """Rewrite the file if it needs it. Returns the rows that its footer counts, and a digest of its schema."""
    with open_file(uri) as file:
        parquet = pq.ParquetFile(file, coerce_int96_timestamp_unit="us")
        columns = [parquet.schema.column(number) for number in range(len(parquet.schema))]
        if any(_UNKNOWN_TO_SPARK.search(str(column.logical_type)) for column in columns):
            schema = pa.schema([field.with_type(_readable_type(field.type)) for field in parquet.schema_arrow])
            with WholeFile(uri) as rewritten, pq.ParquetWriter(rewritten, schema) as writer:
                for batch in parquet.iter_batches(2**20):
                    writer.write_table(pa.Table.from_batches([batch]).cast(schema, safe=False))
        described = [(column.path, column.physical_type, str(column.logical_type)) for column in columns]
        return parquet.metadata.num_rows, hashlib.sha256(str(described).encode()).hexdigest()[:16]
