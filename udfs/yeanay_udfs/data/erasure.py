"""Removes erased users from a stored model's files."""

import hashlib

from yeanay_udfs.data.ids import IdRule
from yeanay_udfs.data.saved import read_table, write_table


def drop_users(uri: str, *, salt: str, digests: frozenset[str], id_rule: IdRule) -> None:
    """Rewrite the file without these users, whether it holds their ids as they are made today or as a log had them."""

    def is_erased(user: str) -> bool:
        spellings = {user, id_rule.make_id(user) or user}
        return any(hashlib.sha256((salt + spelling).encode()).hexdigest() in digests for spelling in spellings)

    table = read_table(uri)
    is_kept = [not is_erased(user) for user in table["user_id"].to_pylist()]
    if not all(is_kept):
        write_table(uri, table.filter(is_kept))
