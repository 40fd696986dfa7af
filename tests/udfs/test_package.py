import subprocess
import sys
import zipfile

from support import ROOT

IMPORT_ALL = """
import importlib, pkgutil, sys
sys.path.insert(0, sys.argv[1])
import yeanay_udfs
for module in pkgutil.walk_packages(yeanay_udfs.__path__, "yeanay_udfs."):
    importlib.import_module(module.name)
assert "yeanay_udfs.models.bpr" in sys.modules
assert yeanay_udfs.__file__.startswith(sys.argv[1])
assert not {"pyspark", "yeanay"} & set(sys.modules)
"""


def test_kernels_import_from_a_wheel_and_need_neither_spark_nor_the_driver(tmp_path):
    wheel = tmp_path / "kernels.whl"
    with zipfile.ZipFile(wheel, "w") as archive:
        for source in (ROOT / "udfs").rglob("*.py"):
            archive.write(source, source.relative_to(ROOT / "udfs"))
    result = subprocess.run([sys.executable, "-c", IMPORT_ALL, str(wheel)], capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (0, "")
