"""Who has been forgotten. They are known only by a salted digest, so the list itself names no one."""

import hashlib
import os
from collections.abc import Iterable

from pyspark.sql import Column
from pyspark.sql import functions as F

from yeanay.common.settings import Record
from yeanay.store.warehouse import Warehouse


class Erased(Record):
    salt: str
    digests: list[str] = []
    is_unfinished: bool = False  # some table or model may still hold one of them
    has_old_spellings: bool = False  # some digests are of ids as a log wrote them, such as 17850.0

    @classmethod
    def read(cls, warehouse: Warehouse) -> "Erased":
        stored = warehouse.read_state("forgotten")
        if stored is None:
            return cls(salt=os.urandom(16).hex())
        if "has_old_spellings" not in stored:
            # Format 1 matched one spelling only, so what it left of these users has yet to be erased.
            stored |= {"has_old_spellings": True, "is_unfinished": True}
        return cls.model_validate(stored)

    def write(self, warehouse: Warehouse) -> None:
        warehouse.write_state("forgotten", self.model_dump())

    def add(self, users: Iterable[str]) -> None:
        added = {hashlib.sha256((self.salt + user).encode()).hexdigest() for user in users}
        self.digests = sorted({*self.digests, *added})
        self.is_unfinished = True

    def includes(self, text: Column) -> Column:
        """Whether exactly this text is an erased id."""
        digest = F.sha2(F.concat(F.lit(self.salt), text), 256)
        return F.coalesce(digest.isin(self.digests), F.lit(False))
