"""Checks the Java that a local Spark is to start on, and chooses its options."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import pyspark

from yeanay.common.errors import YeanayError
from yeanay.spark.versions import supported_javas
from yeanay_udfs.runtime.kernel_cache import machine_folder

# At the usual thresholds, the optimising compiler spends half a core on planning code that runs too seldom to repay it.
_OPTIONS = (
    "-XX:+UseParallelGC -XX:Tier4InvocationThreshold=150000 -XX:Tier4MinInvocationThreshold=20000 "
    "-XX:Tier4CompileThreshold=300000 -XX:Tier4BackEdgeThreshold=600000"
)
_FIRST_TO_ARCHIVE = 19


def _version_of(java: str) -> int | None:
    """None if it does not say."""
    said = subprocess.run([java, "-version"], capture_output=True, text=True, check=False).stderr
    found = re.search(r'version "(?:1\.)?(\d+)', said)
    return int(found[1]) if found else None


def _choose_java() -> int | None:
    """Return the version of the usual Java or, if this Spark cannot run on that, set JAVA_HOME to one that it can."""
    javas = supported_javas()
    advice = f"install Java {', '.join(map(str, javas[:-1]))} or {javas[-1]}, and put it on PATH or set JAVA_HOME"
    usual = shutil.which("java", path=f"{os.environ['JAVA_HOME']}/bin" if os.environ.get("JAVA_HOME") else None)
    if not usual:
        raise YeanayError(f"Java was not found: {advice}.")
    version = _version_of(usual)
    if version is None or javas[0] <= version <= javas[-1]:
        return version
    for other in sorted(Path("/usr/lib/jvm").glob("*/bin/java")):
        if (other_version := _version_of(str(other))) in javas:
            os.environ["JAVA_HOME"] = str(other.parent.parent)
            return other_version
    raise YeanayError(f"Spark {pyspark.__version__} does not run on Java {version}: {advice}.")


def jvm_options() -> str:
    """Where it can, the JVM keeps the classes that it loaded in an archive, from which later starts map them."""
    version = _choose_java()
    folder = machine_folder()
    if not (version and version >= _FIRST_TO_ARCHIVE and folder and re.fullmatch(r"[\w./-]+", str(folder))):
        return _OPTIONS
    archive = f"{folder}/java-{version}-spark-{pyspark.__version__}.jsa"
    return f"{_OPTIONS} -XX:+AutoCreateSharedArchive -XX:SharedArchiveFile={archive} -XX:+VerifySharedSpaces"
