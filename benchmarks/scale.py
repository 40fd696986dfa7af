"""Ingest, labels and two epochs of BPR on large synthetic logs: their time, scratch storage and memory.

python benchmarks/scale.py            20 million events, and ten times the users and events
python benchmarks/scale.py SHAPE...   logs of shapes.py, to check the memory formula of docs/deploying.md
"""

import json
import re
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import pandas as pd
import pyarrow.compute as pc

from bench import EVENTS_A_USER, standard_log
from common import print_table
from processes import GB, run, write_config, write_log
from shapes import SHAPES
from yeanay.common.times import to_microseconds
from yeanay.config.loading import load_config
from yeanay.dataset.blocks import Dataset
from yeanay.nightly import stages
from yeanay.nightly.context import open_context

EVENTS = 20_000_000


def up_to_training(config: str) -> None:
    now = to_microseconds(None)
    with open_context(load_config(config), None, "scale", now) as context:
        stages.ingest(context)
        snapshot, _ = stages.label(context, now)
        stages.write_feedback(context, snapshot.dataset)
        feedback = snapshot.dataset.everything
        scratch_folder = Path(context.executors.scratch.folder)
        rounds = []

        def progress(_: int, figures: dict[str, float]) -> None:
            newest = max(scratch_folder.iterdir(), key=lambda folder: int(folder.name))
            written = sum(file.stat().st_size for file in newest.iterdir()) / GB
            rounds.append([feedback.label_counts["positive"] / figures["samples_per_second"], written])

        context.config.models["bpr"].fit(feedback, 0, progress)
        scratch = sum(file.stat().st_size for file in scratch_folder.rglob("*") if file.is_file()) / GB
        print("figures", json.dumps([feedback.partitions, *rounds[-1], scratch, task_estimate(snapshot.dataset)]))


def task_estimate(data: Dataset) -> float:
    """The formula of docs/deploying.md for one task's memory, in GB."""
    feedback = data.everything
    rank = data.config.models["bpr"].rank
    ids = feedback.pairs.read().user_ids, feedback.item_ids
    id_bytes = sum(pc.mean(pc.binary_length(own)).as_py() for own in ids)
    events = data.rule_counts.sum() / data.partitions
    users = feedback.user_count / data.partitions
    return 0.4 + (events * (100 + 3 * id_bytes) + rank * (8 * users + 16 * feedback.item_count)) / GB


def standard_logs(files: int) -> Iterator[pd.DataFrame]:
    for number in range(files):
        log = standard_log(EVENTS, seed=number)
        yield log.assign(user=log["user"] + number * (EVENTS // EVENTS_A_USER))


def main(shapes: list[str]) -> None:
    header = ["blocks", "epoch, s", "GB written in it", "GB of scratch", "GB a task by the formula", "as measured"]
    print_table(["Log", *header, "the driver's Python", "all processes", "ingest, s", "labels, s"], [])
    logs = {name: [SHAPES[name]()] for name in shapes} or {"20M": standard_logs(1), "200M": standard_logs(10)}
    for name, files in logs.items():
        with tempfile.TemporaryDirectory() as temporary:
            folder = Path(temporary)
            for number, log in enumerate(files):
                write_log(log, folder / f"logs/{number}.csv")
            done = run(__file__, write_config(folder, {"bpr": {"epochs": 2, "negatives": False}}))
        figures = [*json.loads(re.search(r"figures (.*)", done.output)[1]), done.task_memory, done.driver_memory]
        figures += [done.memory, done.steps["Ingest"], done.steps["Label"] + done.steps["Write the feedback"]]
        print(f"| {name} | {' | '.join(f'{each:.3g}' for each in figures)} |", flush=True)


if __name__ == "__main__":
    up_to_training(sys.argv[1]) if sys.argv[-1].endswith(".yaml") else main(sys.argv[1:])
