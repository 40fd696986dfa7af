import numpy as np
import pyarrow as pa
import pytest

from yeanay_udfs.data.catalogue import ItemIds
from yeanay_udfs.data.times import Span
from yeanay_udfs.models.factors import Factors
from yeanay_udfs.models.user_knn import UserKnnModel
from yeanay_udfs.runtime.blocks import Blocks, Inbox, OrNone, Outbox
from yeanay_udfs.runtime.records import write_record


def stored(folder, *records):
    blocks = Blocks(str(folder), tuple(range(len(records))))
    for block, record in enumerate(records):
        write_record(blocks.path(block), record)
    return blocks


def test_a_record_comes_back_as_it_was_and_read_only(tmp_path):
    factors = Factors((np.arange(6, dtype=np.float32).reshape(3, 2), np.empty((0, 4))), (np.array([True, False]),))
    plain = (Span(-(2**63), np.int64(5)), {3: "three"}, None, np.inf, UserKnnModel(), ())
    found, ids, rest = stored(tmp_path, (factors, ItemIds(pa.array(["é", ""])), plain)).read()
    assert (rest, type(rest[0]), ids.ids.to_pylist()) == (plain, Span, ["é", ""])
    for array, expected in zip(found.arrays(), factors.arrays(), strict=True):
        np.testing.assert_array_equal(array, expected, strict=True)
        assert not array.flags.writeable


def test_a_part_is_the_outermost_of_its_class(tmp_path):
    blocks = stored(tmp_path, ((Span(0, 0),), Span(1, 2)), ((Span(0, 0),), Span(3, 4)))
    assert sum(span.last for span in blocks.part(Span).each()) == 6
    with pytest.raises(TypeError, match="holds no Factors"):
        blocks.part(Factors).read()


def test_each_target_reads_its_own_messages_in_the_senders_order(tmp_path):
    senders = stored(tmp_path, Outbox({0: "a", 1: "b"}), Outbox({1: "d", 0: "c"}))
    assert [Inbox(senders, 2).read(target) for target in (0, 1)] == [["a", "c"], ["b", "d"]]
    assert (OrNone(senders).read(2), OrNone(None).read(0)) == (None, None)
