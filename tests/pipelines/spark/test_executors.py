import numpy as np
import pandas as pd
import pytest

from contract import fit, lists_of
from support import shop_config
from yeanay import YeanayError
from yeanay.spark import versions
from yeanay.spark.compute import Compute, count_blocks
from yeanay_udfs.runtime.blocks import Numbers, Outbox


def test_a_shuffle_delivers_every_message_in_the_order_of_its_senders(executors):
    def send(block):
        return Outbox({target: np.arange(3000 * target) + block for target in range(4)})

    with executors.exchange(executors.map(send, Numbers.up_to(6)), 4) as inbox:
        received = [inbox.read(target) for target in range(4)]
    for target, messages in enumerate(received):
        np.testing.assert_array_equal(messages, np.arange(3000 * target) + np.arange(6)[:, None])


def test_sums_over_many_blocks_keep_their_order_and_reach_the_driver_joined(executors):
    blocks = executors.map(lambda block: (block,), Numbers.up_to(70))
    assert executors.total(blocks) == tuple(range(70))
    assert list(executors.condense(blocks, lambda run: sum(run, ()))) == [tuple(range(70))]


def test_the_driver_gives_the_lists_that_the_executors_give(pack, shop):
    twice = pd.concat([shop, shop.assign(user=shop["user"] + 1000)])
    on_driver, on_executors = pack(twice, shop_config()), pack(twice, shop_config("partitions=2"))
    assert on_driver.partitions == 2 and on_driver.executors is not on_executors.executors
    lists = (lists_of(data.training, fit("bpr", data.training, epochs=2)) for data in (on_driver, on_executors))
    pd.testing.assert_frame_equal(*lists)


@pytest.mark.parametrize(
    ("compute", "expected"),
    [
        (Compute(False, 2, None), [1, 2, 2, 1000]),
        (Compute(False, None, None), [1, 2, 40, 1000]),
        (Compute(True, None, 2**30), [1, 2, 40, 6520]),
    ],
)
def test_blocks_follow_from_the_data_and_the_memory(compute, expected):
    assert [count_blocks(events, compute) for events in (10**4, 10**5, 2 * 10**7, 10**10)] == expected


def test_an_unsupported_version_is_one_line():
    with pytest.raises(YeanayError, match=r"This is Spark 3\.4\.1, and yeanay needs 3\.5 or 4\.x"):
        versions.require_supported_spark("3.4.1")
    with pytest.raises(YeanayError, match=r"delta-spark 3\.3\.2 does not work with Spark 4"):
        versions.delta_artifact("3.3.2")
