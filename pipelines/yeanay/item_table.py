"""What the `items` table says of each item, once it has been read."""

from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import scipy.sparse

from yeanay.spark.executors import Executors
from yeanay_udfs.data import terms
from yeanay_udfs.data.catalogue import find_ids
from yeanay_udfs.data.item_table import ItemFacts, ItemVectors
from yeanay_udfs.runtime.arrays import END_OF_TIME, Array, Csr, as_scipy, slices, unit_rows
from yeanay_udfs.runtime.blocks import Blocks

_MOST_AXES = 96  # Longer vectors are reduced to their principal components.
_SAMPLE_ITEMS = 50_000
_ITEMS_AT_ONCE = 50_000


class ItemTable:
    """Its arrays have a row for each of `ids`, and then one for any item that the table lacks, whose row is -1."""

    def __init__(self, executors: Executors, blocks: Blocks[tuple[ItemFacts, terms.Texts, ItemVectors]]) -> None:
        self._executors = executors
        self._blocks = blocks
        facts = list(blocks.part(ItemFacts).each())
        self.ids = pa.concat_arrays([own.ids for own in facts])
        self.torn_ids = pa.concat_arrays([own.torn_ids for own in facts])
        self.added = np.concatenate([*(own.added for own in facts), [END_OF_TIME]])
        self._titles = pa.concat_arrays([own.titles for own in facts])
        categories = pa.concat_arrays([own.categories for own in facts])
        self.category_names = categories.unique().drop_null().sort()
        self.categories = np.append(find_ids(categories, self.category_names), np.int32(-1))

    def rows_of(self, ids: pa.Array) -> Array:
        return find_ids(ids, self.ids)

    def titles(self, ids: pa.Array) -> list[str]:
        """An item without a title goes by its id."""
        rows = self.rows_of(ids)
        return list(pc.coalesce(self._titles.take(pa.array(rows, mask=rows < 0)), ids).to_pylist())

    @property
    def has_features(self) -> bool:
        return self.terms.nnz > 0 or self.vectors is not None

    @cached_property
    def terms(self) -> scipy.sparse.csr_array:
        """By item, the terms of its text that some other item has too."""
        executors = self._executors
        texts = self._blocks.part(terms.Texts)
        if not next(texts.each()).columns:
            return scipy.sparse.csr_array((len(self.ids) + 1, 0), dtype=np.float32)
        hashed = executors.map(terms.find_terms, texts)
        counts = np.zeros(terms.HASHES, np.int64)
        for own in executors.map(terms.count_items, hashed).each():
            counts[own.columns] += own.values
        hashes = np.flatnonzero(counts > 1)
        shared = executors.share(Csr(np.array([0, len(hashes)]), hashes, counts[hashes]))
        kept = executors.map(terms.keep_telling_terms, hashed, shared, item_count=len(self.ids))
        parts = [as_scipy(own, len(hashes)) for own in (*kept.each(), Csr.empty(1))]
        joined = scipy.sparse.vstack(parts, format="csr")
        executors.release(hashed, shared, kept)
        return joined

    def _vector_column(self, number: int) -> Array:
        """Centred, since embeddings often share one direction, and at length 1. A missing vector is all zeros."""
        parts = [own.columns[number] for own in self._blocks.part(ItemVectors).each()]
        width = max(part.shape[1] for part in parts)
        parts = [part if part.shape[1] else np.zeros((len(part), width), np.float32) for part in parts]
        sample = unit_rows(np.vstack([part[:: 1 + len(self.ids) // _SAMPLE_ITEMS] for part in parts]))
        sample = sample[sample.any(axis=1)].astype(np.float64)
        centre = sample.sum(axis=0) / max(len(sample), 1)
        _, axes = np.linalg.eigh((sample - centre).T @ (sample - centre))
        leading = axes[:, -_MOST_AXES:].astype(np.float32)
        chunks = (unit_rows(part[some]) for part in parts for some in slices(len(part), _ITEMS_AT_ONCE))
        reduced = [(own - centre.astype(np.float32)) @ leading * own.any(axis=1, keepdims=True) for own in chunks]
        return unit_rows(np.vstack([*reduced, np.zeros((1, leading.shape[1]), np.float32)]))

    @cached_property
    def vectors(self) -> Array | None:
        """All the columns of vectors side by side, at length 1."""
        count = len(next(self._blocks.part(ItemVectors).each()).columns)
        return unit_rows(np.hstack([self._vector_column(number) for number in range(count)])) if count else None
