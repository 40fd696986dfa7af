"""Models and pyfuncs that a released yeanay stored, when it still kept ids as the log spelt them."""

import hashlib
import json
from importlib.util import find_spec

import mlflow
import pandas as pd
import pytest

import yeanay_udfs.serving  # noqa: F401  Once it is loaded, a pyfunc gets today's code rather than its own copy.
from contract import MODELS, lists_of
from released import run_released
from support import SHOP, shop_config, sorted_lists
from yeanay.scoring.stored_models import load_model
from yeanay_udfs.data.erasure import drop_users
from yeanay_udfs.data.ids import IdRule

pytestmark = pytest.mark.slow
LATER = {"trending", "neighbours", "next_item", "graph_filter", "learned_blend", "content"}
LEFT_OUT = LATER if find_spec("torch") else LATER | {"neumf"}
STORED = {name: settings for name, settings in MODELS.items() if name not in LEFT_OUT}
SERVED = ["popularity", "als", "bpr", "ease", "blend", "item_knn", "item2vec", "svd", "buy_again", "baseline"]
OVERRIDES = ["input.columns.rating=stars", "partitions=3"]
STORE_ALL = """
import json, pathlib, mlflow, pandas as pd
from yeanay import ranking
from yeanay.dataset import Dataset
from yeanay.executors import Executors
from yeanay.model_store import save_model
from yeanay.models import parse_models
from yeanay.models.risk import Risk
from yeanay.serving import save_pyfunc
from yeanay.session import log_semantics, start_session

settings, overrides, models, served = json.load(open("work.json"))
config = yeanay.load_config(settings, overrides)
spark = start_session({"spark.driver.extraJavaOptions": "-XX:TieredStopAtLevel=1"})
here = pathlib.Path.cwd()
with Executors(spark, f"{here}/scratch") as executors, log_semantics(spark, "UTC"):
    feedback = Dataset.from_events(executors, spark.read.parquet("log.parquet"), config, 2 * 10**15).everything
    risk = Risk(rank=4, epochs=2).fit(feedback, 0)
    save_model(f"{here}/risk", risk, feedback, {})
    for name, model in parse_models(models).items():
        fitted, caution = model.fit(feedback, 0), 2.0 * (name == "bpr")
        save_model(f"{here}/{name}", fitted, feedback, model.model_dump(mode="json"))
        lists = ranking.recommend(feedback, fitted, config.recommend, risk, caution)
        lists.to_frame().toPandas().to_parquet(f"{name}.parquet")
        if name in served:
            (here / name / "pyfunc").mkdir()
            path = save_pyfunc(here / name / "pyfunc", feedback, fitted, risk, caution, config)
            mlflow.pyfunc.load_model(path).predict(pd.read_parquet("request.parquet")).to_parquet(f"{name}/answer")
"""
REQUEST = pd.DataFrame({"item_id": ["1.0", "10.0", "4.0"], "label": ["positive", "positive", "negative"]})


@pytest.fixture(scope="module")
def log(shop):
    return shop.query("user < 150")


@pytest.fixture(scope="module")
def released(log, tmp_path_factory):
    """The log had padded users and items stored as doubles."""
    folder = tmp_path_factory.mktemp("released")
    log.assign(user=log["user"].map("u{}  ".format), item=log["item"].astype(float)).to_parquet(folder / "log.parquet")
    REQUEST.to_parquet(folder / "request.parquet")
    (folder / "work.json").write_text(json.dumps([SHOP, OVERRIDES, STORED, SERVED]))
    run_released(STORE_ALL, folder)
    return folder


@pytest.fixture(scope="module")
def today(pack, log):
    return pack(log.assign(user=log["user"].map("u{}".format)), shop_config(*OVERRIDES))


@pytest.mark.parametrize("name", STORED)
def test_a_stored_model_gives_the_same_lists(name, released, today):
    model, feedback = load_model(f"{released}/{name}", today)
    risk = load_model(f"{released}/risk", today)[0] if name == "bpr" else None
    old = pd.read_parquet(released / f"{name}.parquet")
    expected = sorted_lists(old.assign(user_id=old["user_id"].str.strip(), item_id=old["item_id"].astype(int)))
    found = lists_of(feedback, model, risk, 2 if risk else 0)
    for lists in (found, expected):  # The fallback list is today's, and no part of a model.
        lists.loc[lists["source"] == "fallback", ["item_id", "score"]] = 0
    pd.testing.assert_frame_equal(found, expected, atol=1e-5)


@pytest.mark.parametrize("name", SERVED)
def test_a_pyfunc_gives_the_same_lists_for_either_spelling(name, released):
    pyfunc = mlflow.pyfunc.load_model(released / name / "pyfunc" / "model")
    for request in (REQUEST, REQUEST.assign(item_id=["1", "10", "4"])):
        pd.testing.assert_frame_equal(pyfunc.predict(request), pd.read_parquet(released / name / "answer"), atol=1e-5)


def test_a_user_is_erased_under_their_old_spelling(released, tmp_path):
    users = pd.read_parquet(released / "bpr" / "users" / "0.parquet")
    users.to_parquet(tmp_path / "0.parquet")
    digest = hashlib.sha256(f"salt{users['user_id'][0].strip()}".encode()).hexdigest()
    drop_users(f"{tmp_path}/0.parquet", salt="salt", digests=frozenset([digest]), id_rule=IdRule())
    assert pd.read_parquet(tmp_path / "0.parquet")["user_id"].tolist() == users["user_id"].tolist()[1:]
