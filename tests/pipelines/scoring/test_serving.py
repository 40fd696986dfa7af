import json
import os
import subprocess
import sys
import urllib.request
from pathlib import Path

import mlflow
import numpy as np
import pandas as pd
import pytest

from contract import fit, lists_of
from support import free_port, running, shop_config, sorted_lists
from yeanay.models.risk import Risk
from yeanay.scoring.serving import save_pyfunc, why_not_served
from yeanay_udfs.serving import Server


@pytest.fixture(scope="module")
def histories(shop_data):
    rows = (
        shop_data.training.to_frame()
        .toPandas()
        .astype({"user_id": str, "item_id": str, "confidence": float, "rating": float})
    )
    return rows[["user_id", "item_id", "label", "confidence", "rating"]]


def both_lists(name, data, histories, folder, caution=0):
    feedback = data.training
    model, risk = fit(name, feedback), Risk(rank=4, epochs=5).fit(feedback, 0) if caution else None
    served = mlflow.pyfunc.load_model(save_pyfunc(folder, feedback, model, risk, caution, data.config)).predict(
        histories
    )
    batch = lists_of(feedback, model, risk=risk, caution=caution).astype({"user_id": str, "item_id": str})
    return sorted_lists(served), sorted_lists(batch)


@pytest.mark.parametrize("name", ["popularity", "trending", "item_knn", "ease"])
def test_item_item_lists_equal_the_batch_lists(name, shop_data, histories, tmp_path):
    pd.testing.assert_frame_equal(*both_lists(name, shop_data, histories, tmp_path), check_dtype=False)


@pytest.mark.parametrize(
    ("name", "caution"), [("signed_als", 3), ("als", 0), ("bpr", 0), ("svd", 0), ("item2vec", 0), ("blend", 0)]
)
def test_folded_in_users_get_nearly_their_batch_lists(name, caution, shop_data, histories, tmp_path):
    served, batch = both_lists(name, shop_data, histories, tmp_path, caution)
    assert len(served.merge(batch, on=["user_id", "item_id"])) > (0.7 if name == "bpr" else 0.85) * len(batch)


@pytest.mark.parametrize(("name", "settings"), [("mf", {"solver": "als"}), ("explicit_als", {})])
def test_a_model_of_ratings_places_a_user_where_training_did(name, settings, shop_data):
    model = fit(name, shop_data.training, **settings)
    pairs, trained = next(zip(shop_data.training.pairs.each(), model.users.each(), strict=True))
    placed = [model.items.fold_in()(pairs.of_users(np.array([row]))).vectors[0] for row in range(20)]
    np.testing.assert_allclose(placed, trained.vectors[:20], atol=0.02)


def test_each_positive_row_of_a_request_is_a_visit(pack, tmp_path):
    rows = [("u", item, "purchase", 10**9 + day * 86_400) for day in range(40) for item in "ab"]
    data = pack(pd.DataFrame(rows, columns=["user", "item", "event", "time"]), shop_config("recommend.exclude=[]"))
    path = save_pyfunc(tmp_path, data.everything, fit("buy_again", data.everything), None, 0, data.config)
    request = pd.DataFrame(
        {"item_id": list("bbba"), "label": "positive", "time": [f"2001-10-1{day}" for day in "1234"]}
    )
    assert Server(str(path / "artifacts/model.arrow")).recommend(request)["item_id"].tolist() == ["b", "a"]


def test_a_request_of_events_gets_the_lists_that_their_pairs_got(pack, shop, tmp_path):
    events = shop.query("event == 'purchase' and user < 60")
    data = pack(events, shop_config("partitions=1"))
    model = fit("neighbours", data.everything)
    server = Server(str(save_pyfunc(tmp_path, data.everything, model, None, 0, data.config) / "artifacts/model.arrow"))
    request = pd.DataFrame({"user_id": events["user"], "item_id": events["item"], "label": "positive"})
    served = server.recommend(request.assign(time=pd.to_datetime(events["time"], unit="s")))
    batch = lists_of(data.everything, model).astype({"user_id": str, "item_id": str})
    pd.testing.assert_frame_equal(sorted_lists(served), sorted_lists(batch), check_dtype=False)


def test_ids_in_a_request_are_read_as_the_logs_were(shop_data, tmp_path):
    path = save_pyfunc(tmp_path, shop_data.training, fit("item_knn", shop_data.training), None, 0, shop_data.config)
    server = Server(str(path / "artifacts" / "model.arrow"))
    plain = server.recommend(pd.DataFrame({"user_id": "7", "item_id": ["1", "10"], "label": "positive"}))
    spelt = pd.DataFrame({"user_id": ["7.0", " 7"], "item_id": ["1 ", "1.0E1"], "label": "positive"})
    assert set(plain["source"]) == {"model"}
    pd.testing.assert_frame_equal(server.recommend(spelt), plain)


def test_what_cannot_be_served_says_why(shop_data):
    assert "cannot place a new user" in why_not_served(fit("user_knn", shop_data.training), shop_data.config)
    assert "serve.max_gb" in why_not_served(fit("ease", shop_data.training), shop_config("serve.max_gb=0.0001"))


def test_mlflow_serves_it_without_spark_and_a_dislike_changes_the_next_list(shop_data, tmp_path):
    path = save_pyfunc(tmp_path, shop_data.training, fit("signed_als", shop_data.training), None, 0, shop_data.config)
    for package in ("pyspark", "yeanay"):
        (tmp_path / "absent" / package).mkdir(parents=True)
        (tmp_path / "absent" / package / "__init__.py").write_text("raise ImportError('not installed')")
    port, programs = free_port(), Path(sys.executable).parent
    environment = os.environ | {"PYTHONPATH": str(tmp_path / "absent"), "PATH": f"{programs}:{os.environ['PATH']}"}
    command = [programs / "mlflow", "models", "serve", "-m", path, "-p", str(port), "--env-manager", "local"]

    def ask(*history):
        body = {"dataframe_records": [{"item_id": item, "label": label} for item, label in history], "params": {"k": 5}}
        request = urllib.request.Request(
            f"http://127.0.0.1:{port}/invocations", json.dumps(body).encode(), {"Content-Type": "application/json"}
        )
        with urllib.request.urlopen(request, timeout=120) as response:
            return json.load(response)["predictions"]

    with running(command, port, env=environment, cwd=tmp_path, stderr=subprocess.DEVNULL):
        first = ask(("1", "positive"), ("10", "positive"))
        second = ask(("1", "positive"), ("10", "positive"), (first[0]["item_id"], "negative"))
        assert [row["source"] for row in first] == ["model"] * 5
        assert first[0]["item_id"] not in [row["item_id"] for row in second]
        assert second[0]["score"] != first[1]["score"]
        assert {row["source"] for row in ask(("no such item", "positive"))} == {"fallback"}
