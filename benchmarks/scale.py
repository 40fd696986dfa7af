"""Ingest, labels and BPR on a synthetic log of 20 million events, and on one with ten times the users and events.

python benchmarks/scale.py
"""

import json
import re
import sys
import tempfile
from pathlib import Path

from bench import EVENTS_A_USER, standard_log
from common import print_table
from processes import GB, run, write_config, write_log
from yeanay import stages
from yeanay.config_file import load_config
from yeanay.night import open_night

EVENTS = 20_000_000


def up_to_training(config: str) -> None:
    with open_night(load_config(config), None, None, "scale") as night:
        stages.ingest(night)
        stages.label(night)
        feedback, rounds = night.dataset.everything, []

        def progress(_: int, figures: dict[str, float]) -> None:
            newest = max(Path(night.executors.folder).iterdir(), key=lambda folder: int(folder.name))
            written = sum(file.stat().st_size for file in newest.iterdir()) / GB
            rounds.append([feedback.label_counts["positive"] / figures["samples_per_second"], written])

        night.config.models["bpr"].fit(feedback, 0, progress)
        scratch = sum(file.stat().st_size for file in Path(night.executors.folder).rglob("*") if file.is_file()) / GB
        print("figures", json.dumps([feedback.partitions, *rounds[-1], scratch]))


def main() -> None:
    header = ["blocks", "BPR epoch, s", "GB written in it", "GB of scratch", "ingest, s", "labels, s", "GB of memory"]
    print_table(["Events", *header, "the driver's Python"], [])
    for files in (1, 10):
        with tempfile.TemporaryDirectory() as temporary:
            folder = Path(temporary)
            for number in range(files):
                log = standard_log(EVENTS, seed=number)
                log["user"] += number * (EVENTS // EVENTS_A_USER)
                write_log(log, folder / f"logs/{number}.csv")
            del log
            done = run(__file__, write_config(folder, {"bpr": {"epochs": 2, "negatives": False}}))
        figures = json.loads(re.search(r"figures (.*)", done.output)[1])
        figures += [done.steps["Ingest"], done.steps["Label"], done.memory, done.driver_memory]
        print(f"| {files * EVENTS:,} | {' | '.join(f'{each:.3g}' for each in figures)} |", flush=True)


if __name__ == "__main__":
    up_to_training(sys.argv[1]) if sys.argv[1:] else main()
