"""Items' text and categories as terms, and how much it says about people's tastes that two items share one."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import scipy.sparse

from yeanay_udfs.data.pairs import Pairs
from yeanay_udfs.data.splits import user_draws
from yeanay_udfs.data.timelines import make_timeline
from yeanay_udfs.data.weights import EQUAL
from yeanay_udfs.runtime.arrays import Array, Csr, as_scipy, batches, places_within, row_of_each

HASHES = 2**22
_LONGEST_TEXT = 1000  # characters
# Chinese, Japanese and Thai have no spaces, so each of their signs is a word, and pairs of them make the real words.
_UNSPACED = r"\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff"
_WORD = rf"[{_UNSPACED}]|[^\W_{_UNSPACED}]+"
_MOST_TERMS = 80  # of one item
_USERS_AT_ONCE = 4096


class Texts(NamedTuple):
    columns: tuple[pa.LargeStringArray, ...]  # with a value for each item of a block


class Sharing(NamedTuple):
    together: Array  # by term: how often one user liked two items that have it, where each like has one vote
    likes: Array  # by item, of the same users


def find_terms(texts: Texts) -> Csr:
    """The hashed words and pairs of words of each item. A long column counts no more than a short one."""
    from sklearn.feature_extraction.text import HashingVectorizer  # Not needed, nor installed, where a model is served.

    vectorizer = HashingVectorizer(
        token_pattern=_WORD, ngram_range=(1, 2), n_features=HASHES, binary=True, alternate_sign=False, dtype=np.float32
    )
    terms = scipy.sparse.csr_array((len(texts.columns[0]), HASHES), dtype=np.float32)
    for number, column in enumerate(texts.columns):
        encoded = pc.utf8_slice_codeunits(column.fill_null(""), 0, _LONGEST_TEXT).dictionary_encode()
        own = vectorizer.transform(encoded.dictionary.to_pylist())[encoded.indices.to_numpy()]
        shifted = (own.indices + number) % HASHES  # A word is another term in each column.
        terms += scipy.sparse.csr_array((own.data, shifted, own.indptr), own.shape)
    return Csr.of(terms.indptr, terms.indices, terms.data)


def count_items(terms: Csr) -> Csr:
    """One row: how many of a block's items have each hashed term."""
    hashes, counts = np.unique(terms.columns, return_counts=True)
    return Csr(np.array([0, len(hashes)]), hashes, counts)


def keep_telling_terms(terms: Csr, shared: Csr, *, item_count: int) -> Csr:
    """Number the terms by their place among those that items share, and keep each item's most telling ones."""
    numbers = np.full(HASHES, -1, np.int32)
    numbers[shared.columns] = np.arange(len(shared.columns))
    terms = terms._replace(columns=numbers[terms.columns])
    terms = terms.only(terms.columns >= 0)
    items = row_of_each(terms.indptr)
    of_long_rows = np.flatnonzero(np.diff(terms.indptr)[items] > _MOST_TERMS)
    rarity = 1 + np.log(item_count / shared.values[terms.columns[of_long_rows]])
    ordered = of_long_rows[np.lexsort((-terms.values[of_long_rows] * rarity, items[of_long_rows]))]
    is_kept = np.ones(len(items), bool)
    is_kept[ordered] = places_within(items[ordered]) < _MOST_TERMS
    return terms.only(is_kept)


def count_sharing(pairs: Pairs, terms: Csr, *, term_count: int, share: float, seed: np.uint64) -> Sharing:
    """Over a `share` of the users. `terms` has a row for each item."""
    has_term = as_scipy(terms._replace(values=np.ones(len(terms.values), np.float32)), term_count)
    item_count = len(terms.indptr) - 1
    sharing = Sharing(np.zeros(term_count), np.zeros(item_count))
    for rows in batches(np.flatnonzero(user_draws(pairs.user_hash, seed) < share), _USERS_AT_ONCE):
        likes = make_timeline(pairs.of_users(rows), "likes", EQUAL).weighted("flat")
        lengths = np.diff(likes.indptr)
        counts = as_scipy(likes, item_count) @ has_term
        counts.data *= counts.data - 1
        sharing.together[:] += (1 / np.maximum(lengths - 1, 1)) @ counts
        sharing.likes[:] += np.bincount(likes.columns[np.repeat(lengths > 1, lengths)], minlength=item_count)
    return sharing


def weigh_terms(terms: scipy.sparse.csr_array, sharing: Sharing) -> Array:
    """The root of each term's IDF, times the log of how much likelier than by chance one user's likes share it.

    A brand then counts for more than a colour. A term with few likes has a lift that rises with its rarity, so that
    without any likes this is much like TF-IDF.
    """
    has_term = terms.astype(bool)
    frequency = (has_term.sum(axis=0) + 1) / (terms.shape[0] + 1)
    likes = sharing.likes
    by_chance = ((likes @ has_term) ** 2 - likes**2 @ has_term) / max(likes.sum(), 1)
    lift = (sharing.together + 0.05) / (by_chance + 0.05 * frequency**0.4)
    weights: Array = np.sqrt(1 - np.log(frequency)) * np.maximum(np.log(lift), 0.05)
    return weights.astype(np.float32)
