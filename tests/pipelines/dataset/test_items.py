"""The `items` table as people really keep it."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from support import shop_config
from yeanay import YeanayError
from yeanay.dataset.items import read_items

DAY = 86_400
LOG = pd.DataFrame(
    [(user, item, "purchase", day * DAY) for user in "uv" for item, day in (("a", 1), ("b", 2), ("late", 9))],
    columns=["user", "item", "event", "time"],
)


@pytest.fixture
def config_of(tmp_path):
    def write(text, *settings):
        (tmp_path / "items.csv").write_text(text)
        return shop_config(f"items.path={tmp_path}/items.csv", *settings)

    return write


def test_repeated_ids_missing_values_and_vectors_as_text(executors, config_of):
    text = """item_id,title,Category,embedding
1.0,Red mug,cups,"[1.0, 0.0]"
 1,Red mug,,"[1.0, 0.0]"
1,damaged,cups,
2,Red cup,NULL,[0.9 0.1]
3,,pots,"[-1.0, 0.5]"
4,Pan,pots,
,No id,cups,
"""
    table = read_items(executors, config_of(text, "items.features=embedding"), "string")
    ids = pa.array(["1", "2", "3", "4", "9"], pa.large_string())
    rows = table.rows_of(ids)
    assert table.titles(ids) == ["Red mug", "Red cup", "3", "Pan", "9"]
    assert table.category_names.to_pylist() == ["cups", "pots"]
    assert table.categories[rows].tolist() == [0, -1, 1, 1, -1]
    shared = (table.terms @ table.terms.T).toarray()[np.ix_(rows, rows)] > 0
    assert np.argwhere(np.triu(shared, 1)).tolist() == [[0, 1], [2, 3]]
    cosines = table.vectors[rows] @ table.vectors[rows[0]]
    assert cosines[1] > 0.9 and cosines[2] < 0 and cosines[3] == cosines[4] == 0


@pytest.mark.parametrize(
    ("text", "setting", "message"),
    [
        (
            "item_id,kind\n1,x\n1,y\n",
            "items.columns.category=kind",
            "several categories to 1 of its items, such as '1'",
        ),
        ("item_id,title\n1,x\n", "recommend.max_per_category=2", "No item has a category"),
        ("item_id,title\n1,x\n", "items.features=[titel]", "did you mean 'title'"),
        ("item_id,title\n1,x\nsku-2,y\n", "seed=0", "'sku-2' of items cannot be one of the log's"),
        ("item_id,v\n1,[0.5 1]\n2,[0.5]\n", "items.features=v", "'v' have 1 to 2 numbers"),
        ("item_id,on\n1,2024-01-01\n2,soon\n", "items.columns.added=on", "'2' of items has no readable date in 'on'"),
    ],
)
def test_a_table_that_cannot_be_right_is_refused(executors, config_of, text, setting, message):
    with pytest.raises(YeanayError, match=message):
        read_items(executors, config_of(text, setting), "bigint")


def test_ids_that_match_nothing_are_refused(pack, config_of):
    with pytest.raises(YeanayError, match="none of the log's items: its ids look like 'sku-a', and the log's like 'a'"):
        pack(LOG, config_of("item_id\nsku-a\n"))


def test_an_item_is_in_no_catalogue_from_before_it_is_known_to_exist(pack, config_of):
    text = "item_id,on\na,\nlate,\nnever,\nearly,1970-01-04\nrecent,1970-01-10\ncoming,1970-02-01\n"
    config = config_of(text, "items.columns.added=on", "horizon=3d", "recommend.max_item_age=5d")
    data = pack(LOG, config, as_of="1970-01-11")
    assert data.training.new_item_ids.to_pylist() == ["early", "never"]
    everything = data.everything
    assert everything.all_item_ids.to_pylist() == ["a", "b", "late", "early", "never", "recent"]
    assert everything.all_item_ids.filter(~everything.blocked).to_pylist() == ["late", "recent"]
