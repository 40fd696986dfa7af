"""What a round of training costs as the blocks grow: its files, its storage requests and what the driver reads.

python benchmarks/blocks.py [EVENTS]

A request is a record that is read or written, by any process. On an object store each takes two or three calls.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from bench import COLUMNS, LABELS
from common import model, packed, print_table
from yeanay.config.loading import load_config
from yeanay.synthetic import shop_log

EPOCHS = 3
# Every Python process runs this as it starts. It notes each record: whether read or written, by whom, and its bytes.
WATCH = """
import os, sys
from yeanay_udfs.runtime import array_files
def note(kind, size):
    with open(os.environ["RECORD_LOG"], "a") as log:
        log.write(f"{kind} {os.getpid()} {size}\\n")
read = array_files.ArrayReader.read
def noting_read(self, names):
    arrays = read(self, names)
    note("bytes", sum(array.nbytes for array in arrays.values()))
    return arrays
array_files.ArrayReader.read = noting_read
from yeanay_udfs.runtime import storage
def noting(kind, function):
    return lambda *arguments: (note(kind, 0), function(*arguments))[1]
storage.open_file = noting("read", storage.open_file)
storage.WholeFile.__enter__ = noting("write", storage.WholeFile.__enter__)
"""


def main(events: int) -> None:
    folder = Path(os.environ["RECORD_LOG"]).parent
    log = folder / "records"
    shop_log(events, events // 100, 5000).to_parquet(folder / "log.parquet")
    rows = []
    for blocks in (2, 8, 32, 128):
        source = {"path": str(folder / "log.parquet"), "columns": COLUMNS}
        with packed(load_config({"input": source, "labels": LABELS, "partitions": blocks})) as data:
            for kind in ("bpr", "signed_als"):
                marks = []

                def mark(*_, marks=marks):
                    lines = [line.split() for line in log.read_text().splitlines()]
                    files = sum(kind == "write" for kind, _, _ in lines)
                    requests = sum(kind != "bytes" for kind, _, _ in lines)
                    read = sum(int(size) for _, process, size in lines if int(process) == os.getpid())
                    marks.append([files, requests, read / 2**20, time.perf_counter()])

                model(type=kind, epochs=EPOCHS).fit(data.everything, 0, mark)
                files, requests, megabytes, seconds = np.diff(marks, axis=0)[-1]
                rows.append([kind, blocks, int(files), int(requests), f"{megabytes:.2f}", f"{seconds:.2f}"])
                log.write_text("")
    print_table(["Model", "blocks", "files", "requests", "MB read by the driver", "seconds"], sorted(rows))


if __name__ == "__main__":
    if "RECORD_LOG" in os.environ:
        main(int(sys.argv[1]) if sys.argv[1:] else 2_000_000)
    else:
        with tempfile.TemporaryDirectory() as temporary:
            (Path(temporary) / "sitecustomize.py").write_text(WATCH)
            watched = os.environ | {"RECORD_LOG": f"{temporary}/records", "PYTHONPATH": temporary}
            subprocess.run([sys.executable, *sys.argv], env=watched, check=True)
