"""The race over a whole night, from a raw CSV file to metrics and a published top 10."""

import json
import re
import shutil
import sys
import tempfile
from pathlib import Path

from deltalake import DeltaTable

from bench import RANK, Race, standard_log
from processes import run, write_config, write_log, yeanay


def night(events: int) -> list[Race]:
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        ours = []
        write_log(standard_log(events), folder / "logs/log.csv")
        # A negative is a confident zero on both sides, which is all that MLlib can make of it.
        config = write_config(folder, {"signed_als": {"rank": RANK, "negative_target": 0}})
        for _ in range(2):
            shutil.rmtree(folder / "warehouse", ignore_errors=True)
            ours.append(yeanay("run", config))
        rows = DeltaTable(folder / "warehouse/metrics").to_pandas().set_index(["model", "metric"])
        theirs = run(Path(__file__).with_name("mllib_night.py"), folder / "logs/log.csv", folder / "mllib")
    print(ours[-1].steps, re.findall(r"\w+ at \d+ s", theirs.output), file=sys.stderr)
    work = f"a whole night (nDCG@10 {rows['value']['signed_als', 'ndcg_at_10']:.4f})"
    peer = f"an MLlib job ({json.loads(re.search('{.*}', theirs.output)[0])['ndcg_at_10']:.4f})"
    return [Race(work, peer, ours[0].seconds, ours[1].seconds, theirs.seconds)]
