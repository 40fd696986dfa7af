"""Runs a released yeanay from git's history, so that tests can open what it stored."""

import io
import os
import subprocess
import sys
import tarfile

import pytest

from support import ROOT

FORMAT_1 = "9940ad3"


def run_released(script, folder, commit=FORMAT_1):
    """Run a Python script in `folder`, in a process whose `yeanay` is that of the commit."""
    archive = subprocess.run(["git", "archive", commit, "pipelines", "udfs"], cwd=ROOT, capture_output=True)
    if archive.returncode:
        pytest.skip(f"this clone lacks the released commit {commit}")
    source = folder / f"yeanay-{commit}"
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
        files.extractall(source, **({"filter": "data"} if hasattr(tarfile, "data_filter") else {}))
    environment = {name: value for name, value in os.environ.items() if not name.startswith(("PYSPARK", "SPARK_"))}
    environment["PYTHONPATH"] = f"{source}/pipelines:{source}/udfs"
    guard = f"import yeanay; assert yeanay.__file__.startswith({str(source)!r})\n"
    result = subprocess.run(
        [sys.executable, "-c", guard + script], cwd=folder, env=environment, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stderr
    return result.stdout
