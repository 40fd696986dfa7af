"""Removes erased users from a stored model's files."""

import hashlib

import pyarrow.parquet as pq

from yeanay_udfs.runtime.storage import WholeFile, open_file


def drop_users(uri: str, *, salt: str, digests: frozenset[str]) -> None:
    with open_file(uri) as file:
        table = pq.read_table(file)
    kept = [hashlib.sha256((salt + user).encode()).hexdigest() not in digests for user in table["user_id"].to_pylist()]
    if not all(kept):
        with WholeFile(uri) as file:
            pq.write_table(table.filter(kept), file, compression="none", use_dictionary=False, write_statistics=False)
