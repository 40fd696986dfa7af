"""Whole processes, timed from start to exit, with the memory of all that they start."""

import contextlib
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import psutil
import pyarrow as pa
import pyarrow.csv
import yaml

from bench import COLUMNS, LABELS

GB = 2**30


class Finished(NamedTuple):
    seconds: float
    memory: float  # the peak of all processes together, in GB
    driver_memory: float  # of the first process alone
    task_memory: float  # of the largest Python worker
    output: str

    @property
    def steps(self) -> dict[str, float]:
        """As yeanay printed them."""
        return {name: float(seconds) for name, seconds in re.findall(r"^  ([A-Z].*?) +([\d.]+) s$", self.output, re.M)}


def _own_memory(process: psutil.Process) -> int:
    """Mapped files are left out: the kernel drops their pages when it needs the room."""
    with contextlib.suppress(psutil.NoSuchProcess):
        memory = process.memory_info()
        return memory.rss - memory.shared
    return 0


def _is_worker(process: psutil.Process) -> bool:
    with contextlib.suppress(psutil.NoSuchProcess):
        return "pyspark.daemon" in process.cmdline()
    return False


def run(*command: object) -> Finished:
    started, peaks = time.perf_counter(), np.zeros(3)
    with tempfile.TemporaryFile("w+") as log:
        process = psutil.Popen([sys.executable, *map(str, command)], stdout=log, stderr=log)
        while process.poll() is None:
            own = {each: _own_memory(each) for each in (process, *process.children(recursive=True))}
            of_workers = [memory for each, memory in own.items() if _is_worker(each)]
            peaks = np.maximum(peaks, [sum(own.values()), own[process], max(of_workers, default=0)])
            with contextlib.suppress(psutil.TimeoutExpired):
                process.wait(0.5)
        seconds = time.perf_counter() - started
        log.seek(0)
        output = log.read()
    if process.returncode:
        raise subprocess.SubprocessError(f"{command} failed:\n{output[-3000:]}")
    return Finished(seconds, *peaks / GB, output)


def yeanay(*arguments: object) -> Finished:
    return run("-m", "yeanay", *arguments)


def write_log(log: pd.DataFrame, path: Path) -> None:
    path.parent.mkdir(exist_ok=True)
    plain = pyarrow.csv.WriteOptions(quoting_style="none", quoting_header="none")
    pyarrow.csv.write_csv(pa.Table.from_pandas(log, preserve_index=False), path, plain)


def write_config(folder: Path, models: dict[str, dict], **settings) -> Path:
    """For the files in `logs`: a tenth held out by time, and the first model published."""
    config = {
        "input": {"path": "logs", "columns": COLUMNS},
        "labels": LABELS,
        "split": {"by": "time", "validation": 0, "test": 0.1},
        "models": models,
        "recommend": {"model": next(iter(models)), "caution": 0},
    }
    (folder / "night.yaml").write_text(yaml.safe_dump(config | settings))
    return folder / "night.yaml"
