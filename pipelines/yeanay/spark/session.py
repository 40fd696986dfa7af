"""Starts a quiet Spark session with Delta, for callers who do not bring one."""

import atexit
import logging
import os
import shutil
import sys
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import pyspark
from py4j.protocol import Py4JError
from pyspark import SparkConf, SparkContext
from pyspark.errors import PySparkException
from pyspark.sql import SparkSession

from yeanay.common.columns import BATCH, INGESTED_AT, ORIGIN, SOURCE
from yeanay.common.errors import YeanayError, first_line
from yeanay.spark.delta_jars import delta_jars
from yeanay.spark.java import jvm_options
from yeanay.spark.versions import require_supported_spark

_DELTA_EXTENSION = "io.delta.sql.DeltaSparkSessionExtension"
_LONGEST_SOCKET_FOLDER = 61
_EVERYWHERE = {
    "spark.app.name": "yeanay",
    "spark.sql.catalog.spark_catalog": "org.apache.spark.sql.delta.catalog.DeltaCatalog",
    "spark.ui.showConsoleProgress": "false",
    "spark.sql.execution.arrow.maxRecordsPerBatch": "100000",
    "spark.sql.execution.arrow.maxBytesPerBatch": str(2**31 - 1),  # Any lower limit is checked at every row.
    # Otherwise RDD and SQL tasks get separate Python workers, and both sets import and compile.
    "spark.sql.execution.pyspark.udf.simplifiedTraceback.enabled": "false",
    "spark.python.sql.dataFrameDebugging.enabled": "false",
    # Together these take a third off writing a log. A dictionary of ids or times costs more than it saves.
    "spark.sql.parquet.outputTimestampType": "TIMESTAMP_MICROS",
    "parquet.column.statistics.enabled": "false",
    "parquet.size.statistics.enabled": "false",
    "parquet.enable.dictionary": "false",
    **{f"parquet.enable.dictionary#{name}": "true" for name in (SOURCE, ORIGIN, BATCH, INGESTED_AT, "label", "run_id")},
}
_LOCAL = {
    "spark.driver.host": "127.0.0.1",
    "spark.driver.bindAddress": "127.0.0.1",
    "spark.ui.enabled": "false",
    "spark.sql.shuffle.partitions": str(os.cpu_count()),
    "spark.sql.sources.parallelPartitionDiscovery.parallelism": str(os.cpu_count()),  # VACUUM starts so many tasks.
    "spark.databricks.delta.snapshotPartitions": "1",
}


def _launch_jvm(settings: Mapping[str, str]) -> None:
    """The JVM and its Python workers keep the output that they are born with, so they are born writing to a file."""
    log_path = os.environ.get("YEANAY_SPARK_LOG")
    with open(log_path, "a+b") if log_path else tempfile.TemporaryFile() as log:
        sys.stdout.flush()
        terminal = {descriptor: os.dup(descriptor) for descriptor in (1, 2)}
        blas_threads = os.environ.get("OPENBLAS_NUM_THREADS")
        try:
            os.environ["OPENBLAS_NUM_THREADS"] = blas_threads or "1"  # Spark already runs a task on each core.
            for descriptor in terminal:
                os.dup2(log.fileno(), descriptor)
            SparkContext._ensure_initialized(conf=SparkConf(loadDefaults=False).setAll(list(settings.items())))
        except PySparkException:
            log.seek(0)
            said = [line for line in log.read().decode(errors="replace").splitlines() if line[:1].strip()]
            raise YeanayError(f"Spark did not start: {' '.join(said[-2:])}") from None
        finally:
            if blas_threads is None:
                del os.environ["OPENBLAS_NUM_THREADS"]
            for descriptor, original in terminal.items():
                os.dup2(original, descriptor)
                os.close(original)


def _add_delta(jvm: Any, settings: dict[str, str], is_local: bool) -> None:
    """Put Delta on the running JVM's class path, unless the cluster or the submit command already has."""
    loader = jvm.java.lang.Thread.currentThread().getContextClassLoader()
    if loader.getResource(_DELTA_EXTENSION.replace(".", "/") + ".class") is not None:
        return
    jars = delta_jars(settings)
    for jar in jars:
        loader.addURL(jvm.java.io.File(jar).toURI().toURL())
    if not is_local:
        settings["spark.jars"] = ",".join(filter(None, [settings.get("spark.jars"), *jars]))


def _unix_sockets() -> dict[str, str]:
    """Over TCP, each Python task waits 40 ms for a delayed acknowledgement. Spark 4.0 ignores these settings.

    Spark asks for no secret on such a socket, so its folder must be private. An idle worker whose socket is closed
    prints a broken pipe as it ends, so this is only for a JVM whose output goes to a file.
    """
    folder = tempfile.mkdtemp(prefix="yeanay-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    settings = {"spark.python.unix.domain.socket.enabled": "true", "spark.python.unix.domain.socket.dir": folder}
    return settings if len(os.fsencode(folder)) <= _LONGEST_SOCKET_FOLDER else {}


def start_session(overrides: Mapping[str, object] | None = None) -> SparkSession:
    """The active session if there is one; else a new one, in which spark-submit's settings outrank `overrides`."""
    if active := SparkSession.getActiveSession():
        return active
    wanted = {
        key: str(value).lower() if isinstance(value, bool) else str(value) for key, value in (overrides or {}).items()
    }
    if remote := wanted.get("spark.remote") or os.environ.get("SPARK_REMOTE"):
        return SparkSession.builder.remote(remote).getOrCreate()
    require_supported_spark(pyspark.__version__)
    is_submitted = "PYSPARK_GATEWAY_PORT" in os.environ
    if not is_submitted:
        if wanted.get("spark.master", "local").startswith("local"):
            os.environ.setdefault("SPARK_LOCAL_IP", "127.0.0.1")
        memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") // 2**30
        heap = f"{min(max(memory // 4, 1), 4)}g"
        _launch_jvm({"spark.driver.memory": heap, "spark.driver.extraJavaOptions": jvm_options()} | wanted)
    SparkContext._ensure_initialized()
    jvm: Any = SparkContext._jvm
    given = wanted | dict(SparkConf().getAll())
    is_local = given.get("spark.master", "local").startswith("local")
    sockets = _unix_sockets() if is_local and not is_submitted else {}
    settings = _EVERYWHERE | (_LOCAL if is_local else {}) | sockets | given
    if is_submitted:
        settings.setdefault("spark.log.level", "OFF" if is_local else "WARN")
    if is_local:
        os.environ["PYSPARK_PYTHON"] = sys.executable
    extensions = [name for name in settings.get("spark.sql.extensions", "").split(",") if name]
    settings["spark.sql.extensions"] = ",".join(dict.fromkeys([*extensions, _DELTA_EXTENSION]))
    _add_delta(jvm, settings, is_local)
    try:
        return SparkSession.builder.config(map=dict(settings)).getOrCreate()
    except (Py4JError, PySparkException) as error:
        raise YeanayError(f"Spark did not start: {first_line(error)}.") from None


@contextmanager
def sql_settings(spark: SparkSession, wanted: Mapping[str, str]) -> Iterator[None]:
    before = {key: spark.conf.get(key, None) for key in wanted}
    try:
        for key, value in wanted.items():
            spark.conf.set(key, value)
        yield
    finally:
        for key, original in before.items():
            if original is None:
                spark.conf.unset(key)
            else:
                spark.conf.set(key, original)


@contextmanager
def optional_settings(spark: SparkSession, wanted: Mapping[str, str]) -> Iterator[None]:
    """Serverless compute allows only a few settings, and works without these."""
    with ExitStack() as stack:
        with suppress(PySparkException):
            stack.enter_context(sql_settings(spark, wanted))
        yield


@contextmanager
def _quiet_query_errors() -> Iterator[None]:
    """PySpark logs each mistake in SQL with its Java trace, even one that is caught and put into a sentence."""

    def nothing(_: logging.LogRecord) -> bool:
        return False

    loggers: list[logging.Logger] = []
    with suppress(ImportError):  # Spark 3.5 logs no such thing.
        from pyspark.logger import PySparkLogger

        loggers += [PySparkLogger.getLogger(f"{kind}QueryContextLogger") for kind in ("SQL", "DataFrame")]
    try:
        for logger in loggers:
            logger.addFilter(nothing)
        yield
    finally:
        for logger in loggers:
            logger.removeFilter(nothing)


@contextmanager
def log_semantics(spark: SparkSession, timezone: str) -> Iterator[None]:
    """SQL over a log means the same in every session: a bad value is NULL, not an error, and the zone is the log's."""
    strictness = {"spark.sql.ansi.enabled": "false", "spark.sql.legacy.timeParserPolicy": "CORRECTED"}
    # The JVM never compiles a longer method, and the rules and ids can make one. Spark then generates smaller ones.
    speed = {"spark.sql.codegen.hugeMethodLimit": "8000"}
    needed = strictness | {"spark.sql.session.timeZone": timezone}
    with sql_settings(spark, needed), optional_settings(spark, speed), _quiet_query_errors():
        yield
