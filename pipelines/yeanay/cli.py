"""The `yeanay` command. It returns on success, because a Databricks wheel task reads any exit as a failure."""

import argparse
import json
import os
import re
import signal
import sys
import threading
import warnings
from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path
from types import FrameType

from yeanay.common.errors import YeanayError, first_line
from yeanay.common.redaction import redact_text

_COMMANDS = {
    "demo": "write a synthetic shop log and its config, and run it",
    "init": "look at a log, and write a first config for it",
    "run": "the nightly job: ingest, label, train, evaluate, refit the winner, publish",
    "check": "check the config, Spark, Delta, storage and tracking, and preview the labels",
    "ingest": "read the input into `events` and `rejects`",
    "label": "label the stored events into `feedback`",
    "train": "fit every model on the training split",
    "evaluate": "measure the trained models and choose the winner",
    "recommend": "refit the winner on everything and publish `recommendations`",
    "similar": "publish `similar_items`",
    "predict": "write the published model's `predictions` for given pairs",
    "rank": "put given items in order for their users with the published model, into `rankings`",
    "rollback": "publish an earlier model again, under today's dislikes and erasures",
    "forget": "erase users from every table, stored model and report",
    "backtest": "replay the last nights, and score each model on what people did next",
    "tune": "search the models' settings on validation, and print the YAML to paste",
}
_SPARK_MODULE = re.compile("pyspark|py4j")
# The first line after a Python traceback's frames, which are indented.
_PYTHON_ERROR = re.compile(r'^ +File ".*\n(?: .*\n)*(\S.*)', re.MULTILINE)
_JAVA_CAUSE = re.compile(r"^Caused by: (.*)", re.MULTILINE)


def _positive(text: str) -> int:
    if not text.isdecimal() or not int(text):
        raise argparse.ArgumentTypeError(f"'{text}' is not a whole number above 0")
    return int(text)


class _ShowVersion(argparse.Action):
    """Looks the version up only when asked: a wheel on --py-files may have none to find."""

    def __call__(self, parser: argparse.ArgumentParser, *_: object, **__: object) -> None:
        print(f"yeanay {version('yeanay')}")
        parser.exit()


def _add_options(name: str, command: argparse.ArgumentParser) -> None:
    add = command.add_argument
    if name == "init":
        add("log", metavar="LOG", help="a file, a folder, a glob or a Delta table's path")
        add("--out", "-o", type=Path, metavar="FILE", help="the config to write (default: the log's name with .yaml)")
        return
    if name == "demo":
        add("--dir", type=Path, default=Path("yeanay-demo"), help="where to write (default: %(default)s)")
    else:
        add("config", metavar="CONFIG", help="a YAML file")
    if name == "tune":
        add("--model", action="append", metavar="NAME", help="tune only this model (may be repeated)")
        add("--trials", type=_positive, metavar="N", help="trials for each model (default: 20, unless --time is given)")
        add("--time", metavar="DURATION", help="start no trial after this long, such as 30m")
    if name == "backtest":
        add("--nights", type=_positive, default=3, metavar="N", help="how many horizons (default: %(default)s)")
    if name in ("predict", "rank"):
        add("--pairs", metavar="PATH", help=f"short for --set {name}.pairs.path=PATH")
    if name == "rollback":
        add("--to", metavar="RUN_ID", help="which run (default: the one before this one)")
    if name == "forget":
        add("users", nargs="+", metavar="USER", help="ids as the tables have them")
    if name in ("run", "ingest"):
        add("--reload", action="store_true", help="replace all that the input's files gave before")
    if name in ("run", "ingest", "recommend"):
        add("--force", action="store_true", help="accept what the gate would refuse")
    add("--set", action="append", default=[], metavar="KEY=VALUE", help="override a setting")
    if name not in ("demo", "check", "ingest", "forget"):
        add("--as-of", metavar="TIME", help="hold back later events (ISO time; default: now)")
    command.set_defaults(as_of=None, reload=False, force=False, pairs=None)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="yeanay", description="Recommendations that also learn from rejections.")
    parser.add_argument("--version", action=_ShowVersion, nargs=0, help="show the version and exit")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, text in _COMMANDS.items():
        _add_options(name, commands.add_parser(name, help=text, description=text))
    return parser


def _has_ingested(warehouse: str) -> bool:
    from yeanay_udfs.runtime import storage

    try:
        return storage.exists(f"{warehouse}/state/ingest.json") or storage.exists(f"{warehouse}/events")
    except (OSError, ValueError):  # Creating the warehouse then says what is wrong with it.
        return False


def _dispatch(arguments: argparse.Namespace) -> None:
    # Imported late, so that --help answers at once and a mistake in the config before MLflow has loaded.
    from yeanay.config.loading import load_config

    if arguments.command == "init":
        from yeanay.commands.init import init

        init(arguments.log, arguments.out)
        return
    if arguments.command == "demo":
        from yeanay.commands.demo import write_demo

        arguments.config = write_demo(arguments.dir)
        arguments.command = "run"
        print(f"Wrote a synthetic shop log and {arguments.config}; running it.", flush=True)
    overrides = list(arguments.set)
    if arguments.pairs:
        overrides.append(f"{arguments.command}.pairs.path={json.dumps(arguments.pairs)}")
    config = load_config(arguments.config, overrides)
    if arguments.command in ("check", "run", "ingest", "backtest") and not _has_ingested(config.warehouse):
        from yeanay.ingest.preflight import check_first_file

        check_first_file(config.input)
    if arguments.command == "check":
        from yeanay.commands.check import check

        check(config)
    elif arguments.command == "tune":
        from yeanay.commands.tune import tune

        tune(config, as_of=arguments.as_of, models=arguments.model, trials=arguments.trials, budget=arguments.time)
    elif arguments.command == "backtest":
        from yeanay.commands.backtest import backtest

        backtest(config, nights=arguments.nights, as_of=arguments.as_of)
    elif arguments.command == "rollback":
        from yeanay.commands.rollback import rollback

        rollback(config, to=arguments.to, as_of=arguments.as_of)
    elif arguments.command == "forget":
        from yeanay.nightly.forget import forget

        forget(config, arguments.users)
    else:
        from yeanay.nightly.job import run

        stage = None if arguments.command == "run" else arguments.command
        run(config, as_of=arguments.as_of, stage=stage, reload=arguments.reload, force=arguments.force)


def _terminated(number: int, frame: FrameType | None) -> None:
    """Unwind, so that a scheduler's SIGTERM leaves the MLflow run FAILED and no scratch files."""
    raise SystemExit(f"yeanay: stopped by {signal.Signals(number).name}.")


def spark_failure(error: Exception) -> str:
    """Find the line that says what went wrong, among the stack traces of a failed Spark job."""
    text = str(error)
    if in_a_task := _PYTHON_ERROR.search(text):
        return f"A task failed: {in_a_task[1][:400].rstrip('.')}"
    headline = first_line(error)
    causes = _JAVA_CAUSE.findall(text)
    cause = causes[-1][:300].rstrip(".") if causes else ""
    return f"Spark failed: {headline}" + ("" if cause in headline else f", because of {cause}")


def _explain(error: BaseException) -> str | None:
    """Word a failure for the terminal. None for a fault in yeanay itself, whose traceback is worth showing."""
    if isinstance(error, YeanayError):
        return str(error)
    if isinstance(error, KeyboardInterrupt):
        return "interrupted."
    if isinstance(error, ModuleNotFoundError) and _SPARK_MODULE.match(error.name or ""):
        return f"{first_line(error)}: install yeanay with its 'local' extra, or run it with spark-submit."
    # Spark finds some mistakes, such as a damaged file or a bad time_format, only once it reads the rows.
    if _SPARK_MODULE.match(type(error).__module__) and isinstance(error, Exception):
        return f"{spark_failure(error)} (set YEANAY_SPARK_LOG to a file for Spark's log)."
    if isinstance(error, OSError):
        return f"Reading or writing failed ({first_line(error)}): check the storage and its permissions, and run again."
    return None


def main(argv: Sequence[str] | None = None) -> None:
    arguments = _parser().parse_args(argv)
    os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")
    # It is about pandas UDFs and toPandas, and the commands exchange only Arrow with Spark.
    warnings.filterwarnings("ignore", "PySpark does not yet fully support pandas", FutureWarning)
    if threading.current_thread() is threading.main_thread():
        signal.signal(signal.SIGTERM, _terminated)
    try:
        _dispatch(arguments)
    except (Exception, KeyboardInterrupt) as error:
        message = _explain(error)
        if message is None:
            raise
        sys.exit(f"yeanay: {redact_text(message)}")
