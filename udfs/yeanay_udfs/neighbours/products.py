"""The highest entries in each row of a product of sparse matrices, without ever holding the product."""

import numpy as np

from yeanay_udfs.native.jit import kernel
from yeanay_udfs.native.keys import NO_KEY, best_keys, keep_best, make_key
from yeanay_udfs.runtime.arrays import Array, Csr

_LEAST_REACH = 10
_TINY = np.float32(1e-30)  # keeps a touched sum above 0


@kernel
def _keep_rows(left: Csr, right: Csr, closed: Csr, numbers: Array, scales: Array, budget: int, out: Array) -> None:
    sums = np.zeros(len(numbers), np.float32)
    touched = np.empty(len(numbers) + 1, np.uint32)
    keys = np.empty(len(numbers) + 1, np.int64)
    right_indptr, right_columns, right_values = right
    depth = out.shape[1]
    for row in range(len(out)):
        size = np.uint64(0)
        reach = max(budget // max(left.indptr[row + 1] - left.indptr[row], 1), _LEAST_REACH)
        for entry in range(left.indptr[row], left.indptr[row + 1]):
            middle = left.columns[entry]
            weight = left.values[entry]
            first = right_indptr[max(middle, 0)]
            for place in range(np.uint64(first), np.uint64(min(right_indptr[middle + 1], first + reach))):
                column = np.uint32(right_columns[place])
                touched[size] = column
                size += np.uint64(sums[column] == 0)
                sums[column] += max(weight * right_values[place], _TINY)
        for entry in range(closed.indptr[row], closed.indptr[row + 1]):
            sums[closed.columns[entry]] = 0
        count = 0
        least = _TINY
        for slot in range(size):
            column = touched[slot]
            score = sums[column] * scales[column]
            sums[column] = 0
            if score > least:
                keys[count] = make_key(score, numbers[column])
                count += 1
                if count == 4 * depth:
                    least = np.nextafter(keep_best(keys, count, depth), np.float32(0))
                    count = depth
        if count > depth:
            keep_best(keys, count, depth)
        for slot in range(min(count, depth)):
            out[row, slot] = keys[slot]


def best_of_product(
    left: Csr, right: Csr, closed: Csr, scales: Array, depth: int, numbers: Array | None = None, budget: int = 2**60
) -> Array:
    """The keys of the `depth` highest entries in each row of left @ right @ diag(scales), descending.

    No value is negative. An entry of `left` in column -1 is skipped, and a row's entries in `closed` are left out.
    `numbers` are what the keys call the columns. With a `budget` of terms for each row, a long row of `left` takes
    only the first entries from the rows of `right`.
    """
    numbers = np.arange(len(scales), dtype=np.int32) if numbers is None else numbers.astype(np.int32)
    keys = np.full((len(left.indptr) - 1, depth), NO_KEY)
    _keep_rows(left, right, closed, numbers, np.asarray(scales, np.float32), budget, keys)
    return best_keys(keys, depth)
