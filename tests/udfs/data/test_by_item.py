import numpy as np
import scipy.sparse
from hypothesis import given
from hypothesis import strategies as st

from yeanay_udfs.data.by_item import SparseRows, join_shares
from yeanay_udfs.models.alternating import route_pairs


@given(st.integers(0, 9999), st.sampled_from([1, 2, 7]), st.sampled_from([0, 0.05, 0.5]))
def test_item_blocks_get_the_transposed_pairs_of_just_their_users(seed, item_blocks, density):
    random = np.random.default_rng(seed)
    blocks = [random.random((size, 9)) * (random.random((size, 9)) < density) for size in (5, 1, 8)]
    routed = [
        route_pairs(SparseRows(own.indptr, own.indices, (own.data,)), item_blocks)
        for own in map(scipy.sparse.csr_array, blocks)
    ]
    for owner in range(item_blocks):
        own = join_shares(owner, [each.messages[owner] for each in routed], item_count=9, item_blocks=item_blocks)
        sent = np.vstack([values[each.rows.sent[owner]] for values, each in zip(blocks, routed, strict=True)])
        expected = np.vstack(blocks)[:, owner::item_blocks]
        expected = expected[expected.any(axis=1)]
        found = scipy.sparse.csr_array((own.values[0], own.columns, own.indptr), expected.T.shape)
        np.testing.assert_array_equal(found.toarray(), expected.T)
        np.testing.assert_array_equal(sent[:, owner::item_blocks], expected)
