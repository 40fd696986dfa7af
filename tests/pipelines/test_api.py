import runpy

import pytest

import yeanay
from support import ROOT, SHOP


def test_the_notebook_runs(spark):
    cells = runpy.run_path(str(ROOT / "notebooks/getting_started.py"))
    table = cells["evaluation"].table()
    assert table.loc[cells["evaluation"].winner, "ndcg_at_10"] > 2 * table.loc["popularity", "ndcg_at_10"]
    assert "<table" in cells["evaluation"]._repr_html_()
    assert set(cells["recommendations"].groupby("user_id").size()) == {5}
    assert cells["similar"]["rank"].max() == 3
    assert cells["predictions"]["prediction"].between(0, 1, inclusive="neither").all()
    assert spark.range(1).count() == 1


def test_bad_rows_and_mistakes_are_shown(spark):
    events = spark.createDataFrame(
        [("u", "a", "purchase", 1), (None, "b", "purchase", 1)], "user string, item string, event string, time long"
    )
    with yeanay.Log(events, columns=SHOP["input"]["columns"], labels=SHOP["labels"]) as log:
        assert [row.reason for row in log.rejects().collect()] == ["empty user id"]
        assert "1 rows rejected" in repr(log)
        with pytest.raises(yeanay.YeanayError, match="did you mean 'rank'"):
            log.fit("bpr", rnk=3)
        with pytest.raises(yeanay.YeanayError, match="does not predict"):
            log.fit("popularity").predict(events, "user", "item")
