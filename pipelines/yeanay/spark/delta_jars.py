"""Finds Delta's JARs: in a folder that the user names, or from Maven, once, into a cache."""

import os
import subprocess
import tempfile
from collections.abc import Mapping
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path

from pyspark.find_spark_home import _find_spark_home

from yeanay.common import terminal
from yeanay.common.errors import YeanayError
from yeanay.spark.versions import delta_artifact
from yeanay_udfs.runtime.kernel_cache import machine_folder

_LOCAL_JARS = "YEANAY_DELTA_JARS"
# The rest of what Maven resolves is either in Spark already or, in another version, would shadow Spark's.
_NEEDED = ("io.delta_*.jar", "io.unitycatalog_*.jar")


def delta_package() -> str:
    try:
        delta = version("delta-spark")
    except PackageNotFoundError:
        raise YeanayError("delta-spark is not installed: install yeanay with its 'local' extra.") from None
    return delta_artifact(delta)


def _resolve(package: str, cache: Path, settings: Mapping[str, str]) -> None:
    """Let spark-submit do it in a process of its own, which keeps Ivy's hundreds of lines out of every later start."""
    terminal.say(f"Fetching {package} from Maven; this happens once.")
    cache.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=cache.parent) as temporary:
        folder = Path(temporary)
        (folder / "nothing.py").touch()
        passed = {key: value for key, value in settings.items() if key.startswith("spark.jars.")}
        passed |= {"spark.jars.packages": package, "spark.jars.ivy": temporary}
        command = [f"{_find_spark_home()}/bin/spark-submit", *(f"--conf={key}={passed[key]}" for key in passed)]
        subprocess.run([*command, str(folder / "nothing.py")], capture_output=True, check=False)
        jars = [jar for pattern in _NEEDED for jar in (folder / "jars").glob(pattern)]
        if not jars:
            raise YeanayError(
                f"Delta's JARs ({package}) could not be fetched from Maven: put the delta-spark and delta-storage "
                f"JARs in a folder and set {_LOCAL_JARS} to it."
            )
        (folder / "needed").mkdir()
        for jar in jars:
            jar.rename(folder / "needed" / jar.name)
        if not cache.exists():
            (folder / "needed").rename(cache)


def delta_jars(settings: Mapping[str, str]) -> list[str]:
    if local := os.environ.get(_LOCAL_JARS):
        folder = Path(local).absolute()
        if not any(folder.glob("*delta-spark*.jar")) or not any(folder.glob("*delta-storage*.jar")):
            raise YeanayError(f"{_LOCAL_JARS} is {folder}, which lacks the delta-spark or the delta-storage JAR.")
    else:
        package = delta_package()
        folder = (machine_folder() or Path(tempfile.mkdtemp(prefix="yeanay-"))) / package.replace(":", "-")
        if not folder.exists():
            _resolve(package, folder, settings)
    return sorted(str(jar) for jar in folder.glob("*.jar"))
