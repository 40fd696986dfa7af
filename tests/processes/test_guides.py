"""Runs each guide's blocks as its reader would."""

import re
import subprocess
import sys

import pytest

from support import ROOT

pytestmark = pytest.mark.slow


def blocks(guide):
    return re.findall(r"^```(\w*)\n(.*?)^```", (ROOT / f"docs/guides/{guide}.md").read_text(), re.DOTALL | re.MULTILINE)


@pytest.mark.parametrize("guide", ["shop", "feed"])
def test_a_guide_for_the_command_line(guide, environment, tmp_path):
    for language, text in blocks(guide):
        if language == "yaml":
            (tmp_path / text.splitlines()[0].removeprefix("# ")).write_text(text)
            continue
        program = {"bash": ["bash", "-e"], "python": [sys.executable]}[language]
        done = subprocess.run([*program, "-c", text], env=environment, cwd=tmp_path, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr


def test_the_notebook_guide(spark, tmp_path):
    spark.sql("CREATE SCHEMA guide")
    places, *cells = (text for language, text in blocks("databricks") if language == "python")
    names = {"spark": spark}
    exec(places, names)
    names |= {"catalog": "guide", "folder": str(tmp_path)}
    for cell in cells:
        exec(cell, names)
    assert names["evaluation"].winner in ("blend", "bpr")
