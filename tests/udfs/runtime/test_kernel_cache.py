import os
import shutil
import subprocess
import sys

from support import ROOT

# Prints how often a kernel was compiled, and how often loaded.
SCRIPT = """
import sys, numpy as np
from yeanay_udfs.runtime import kernel_cache
from yeanay_udfs.data.splits import user_draws
kernel_cache.share_through(sys.argv[1])
user_draws(np.ones(1, np.uint64), np.uint64(0))
print(len(user_draws.stats.cache_misses), len(user_draws.stats.cache_hits))
"""


def test_a_kernel_is_compiled_once_for_all_machines_and_again_when_a_helper_changes(tmp_path):
    shutil.copytree(ROOT / "udfs/yeanay_udfs", tmp_path / "yeanay_udfs", ignore=shutil.ignore_patterns("__pycache__"))

    def on_machine(name):
        (tmp_path / name).mkdir(exist_ok=True)
        environment = {"HOME": "/proc/nowhere", "TMPDIR": str(tmp_path / name), "PATH": os.environ["PATH"]}
        command = [sys.executable, "-c", SCRIPT, tmp_path / "shared"]
        return subprocess.check_output(command, env=environment, cwd=tmp_path, text=True).split()

    assert on_machine("first") == ["1", "0"]
    assert on_machine("second") == ["0", "1"]
    with (tmp_path / "yeanay_udfs/native/randomness.py").open("a") as helper:
        helper.write("# changed\n")
    assert on_machine("second") == ["1", "0"]
