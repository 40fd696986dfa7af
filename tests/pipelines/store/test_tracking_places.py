import pytest

from support import shop_config
from yeanay import YeanayError
from yeanay.store.tracking_places import find_places

VOLUME = "warehouse=/Volumes/main/recs/files/shop"


@pytest.fixture(autouse=True)
def nothing_set(monkeypatch):
    monkeypatch.setattr("mlflow.is_tracking_uri_set", lambda: False)
    for name in ("MLFLOW_TRACKING_URI", "MLFLOW_REGISTRY_URI"):
        monkeypatch.delenv(name, raising=False)


def test_on_databricks_a_catalog_and_a_volume_are_enough(monkeypatch):
    monkeypatch.setenv("DATABRICKS_RUNTIME_VERSION", "16.4")
    places = find_places(shop_config(VOLUME, "catalog=main.recs", "name=my shop"))
    assert places == ("databricks", None, "/Shared/yeanay-my shop", "databricks-uc", "main.recs.my_shop")


def test_sqlite_is_not_put_on_a_volume():
    with pytest.raises(YeanayError, match=r"set tracking\.uri"):
        find_places(shop_config(VOLUME))


def test_the_registry_may_be_elsewhere(monkeypatch):
    monkeypatch.setenv("MLFLOW_REGISTRY_URI", "uc:http://127.0.0.1:8080")
    places = find_places(shop_config("catalog=main.recs"))
    assert (places.registry, places.model_name) == ("uc:http://127.0.0.1:8080", "main.recs.shop")
