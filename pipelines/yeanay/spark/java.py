"""Checks the Java that a local Spark is to start on, and chooses its options."""

import os
import re
import shutil
import subprocess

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


def _java_version() -> int | None:
    """None if it does not say."""
    javas = supported_javas()
    advice = f"install Java {', '.join(map(str, javas[:-1]))} or {javas[-1]}, and put it on PATH or set JAVA_HOME"
    java = shutil.which("java", path=f"{os.environ['JAVA_HOME']}/bin" if os.environ.get("JAVA_HOME") else None)
    if not java:
        raise YeanayError(f"Java was not found: {advice}.")
    said = subprocess.run([java, "-version"], capture_output=True, text=True, check=False).stderr
    found = re.search(r'version "(?:1\.)?(\d+)', said)
    if found and not javas[0] <= int(found[1]) <= javas[-1]:
        raise YeanayError(f"Spark {pyspark.__version__} does not run on Java {found[1]}: {advice}.")
    return int(found[1]) if found else None


def jvm_options() -> str:
    """Where it can, the JVM keeps the classes that it loaded in an archive, from which later starts map them."""
    version = _java_version()
    folder = machine_folder()
    if not (version and version >= _FIRST_TO_ARCHIVE and folder and re.fullmatch(r"[\w./-]+", str(folder))):
        return _OPTIONS
    archive = f"{folder}/java-{version}-spark-{pyspark.__version__}.jsa"
    return f"{_OPTIONS} -XX:+AutoCreateSharedArchive -XX:SharedArchiveFile={archive} -XX:+VerifySharedSpaces"
