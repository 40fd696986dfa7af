"""Who has been forgotten. They are known only by a salted digest, so the list itself names no one."""

import hashlib
import os
from collections.abc import Iterable

from pyspark.sql import Column
from pyspark.sql import functions as F

from yeanay.common.settings import Record
from yeanay.store.warehouse import Warehouse

_FIELD_BREAK = r"""["\s,;|:{}\[\]]+"""


class Erased(Record):
    salt: str
    digests: list[str] = []
    is_unfinished: bool = False  # some table or model may still hold one of them

    @classmethod
    def read(cls, warehouse: Warehouse) -> "Erased":
        return cls.model_validate(warehouse.read_state("forgotten") or {"salt": os.urandom(16).hex()})

    def write(self, warehouse: Warehouse) -> None:
        warehouse.write_state("forgotten", self.model_dump())

    def add(self, users: Iterable[str]) -> None:
        added = {hashlib.sha256((self.salt + user).encode()).hexdigest() for user in users}
        self.digests, self.is_unfinished = sorted({*self.digests, *added}), True

    def includes(self, user: Column) -> Column:
        digest = F.sha2(F.concat(F.lit(self.salt), user.cast("string")), 256)
        return F.coalesce(digest.isin(self.digests), F.lit(False))

    def in_row(self, user: Column, record: Column) -> Column:
        """In a row whose user cannot be read, any field may be the id."""
        return F.when(user.isNotNull(), self.includes(user)).otherwise(
            F.exists(F.split(record, _FIELD_BREAK), self.includes)
        )
