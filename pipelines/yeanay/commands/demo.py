"""`yeanay demo`: a synthetic shop log, and a config to copy from."""

from pathlib import Path

import pandas as pd

from yeanay.common.errors import YeanayError
from yeanay.synthetic import shop_catalogue, shop_log

_CONFIG = """# Written by `yeanay demo`, for a synthetic log.
name: demo
warehouse: ./warehouse
input:
  path: synthetic_shop.csv
  columns: {user: user, item: item, event: event, time: time}
items:
  path: synthetic_items.csv
  columns: {item: item, title: title, category: category}
  features: [brand]
labels:
  - {event: purchase, label: positive}
  - {event: refund, label: negative}
  - {event: view, label: unknown}
horizon: 14d  # How long a night's lists are in use.
models:
  blend: {}
  bpr: {rank: 16, epochs: 15}
recommend:
  k: 10
  model: best
  caution: auto
  because: 2
  max_per_category: 4
  by_category: {k: 5, categories: 3}
  risk: {rank: 8, epochs: 8}
similar: {k: 10}
gate: {max_silence: null, min_volume: 0}  # This log never grows. Drop the line for a live one.
"""


def write_demo(folder: Path) -> Path:
    """Write the log, its catalogue and its config into the folder, and return the config's path."""
    config = folder / "demo.yaml"
    try:
        if config.exists() and config.read_text() != _CONFIG:
            raise YeanayError(f"{config} has been edited: run it with `yeanay run`, or give the demo another --dir.")
        folder.mkdir(parents=True, exist_ok=True)
        log = shop_log(events=120_000, users=3_000, items=1_200)
        log["user"] = log["user"].map("u{:05}".format)
        log["item"] = log["item"].map("sku-{:04}".format)
        log["time"] = pd.to_datetime(log["time"], unit="s")
        log.to_csv(folder / "synthetic_shop.csv", index=False)
        items = shop_catalogue(items=1_200, new_items=40)
        items["item"] = items["item"].map("sku-{:04}".format)
        items.to_csv(folder / "synthetic_items.csv", index=False)
        config.write_text(_CONFIG)
    except OSError as error:
        raise YeanayError(f"Cannot write the demo to {folder}: {error.strerror}.") from None
    return config
