import os
import sys
from pathlib import Path

import pytest
import yaml

from support import SHOP


@pytest.fixture
def environment():
    """As after activating the virtual environment, and with nothing of the tests' own Spark."""
    kept = {name: value for name, value in os.environ.items() if not name.startswith(("PYSPARK", "SPARK_"))}
    return kept | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}


@pytest.fixture
def write_config(shop, tracking_uri, tmp_path):
    def write(**settings):
        shop.to_csv(tmp_path / "log.csv", index=False)
        config = SHOP | {
            "name": tmp_path.name,
            "tracking": {"uri": tracking_uri},
            "partitions": 4,
            "split": {"by": "random"},
        }
        (tmp_path / "shop.yaml").write_text(yaml.safe_dump(config | settings))
        return tmp_path / "shop.yaml"

    return write
