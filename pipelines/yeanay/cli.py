"""The `yeanay` command. It returns on success, because a Databricks wheel task reads any exit as a failure."""

import argparse
import json
import os
import re
import signal
import sys
import threading
from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path
from types import FrameType

from yeanay.common.errors import YeanayError, first_line
from yeanay.common.redaction import redact_text

_COMMANDS = {
    "run": "the nightly job: ingest, label, train, evaluate, refit the winner, publish",
    "check": "check the config, Spark, Delta, storage and tracking, and preview the labels",
    "ingest": "read the input into `events` and `rejects`",
    "label": "label the stored events into `feedback`",
    "train": "fit every model on the training split",
    "evaluate": "measure the trained models and choose the winner",
    "recommend": "refit the winner on everything and publish `recommendations`",
    "similar": "publish `similar_items`",
    "predict": "write the published model's `predictions` for given pairs",
    "rollback": "publish an earlier model again, under today's dislikes and erasures",
    "forget": "erase users from every table, stored model and report",
    "tune": "search the models' settings on validation, and print the YAML to paste",
}
_WITH_AS_OF = set(_COMMANDS) - {"check", "ingest", "forget"}


def _positive(text: str) -> int:
    if not text.isdecimal() or not int(text):
        raise argparse.ArgumentTypeError(f"'{text}' is not a whole number above 0")
    return int(text)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="yeanay", description="Recommendations that also learn from rejections.")
    parser.add_argument("--version", action=_ShowVersion, nargs=0, help="show the version and exit")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    demo = commands.add_parser("demo", help="write a synthetic shop log and its config, and run it")
    demo.add_argument("--dir", type=Path, default=Path("yeanay-demo"), help="where to write (default: %(default)s)")
    parsers = {name: commands.add_parser(name, help=text, description=text) for name, text in _COMMANDS.items()}
    for command in parsers.values():
        command.add_argument("config", metavar="CONFIG", help="a YAML file")
    tune = parsers["tune"].add_argument
    tune("--model", action="append", metavar="NAME", help="tune only this model (may be repeated)")
    tune("--trials", type=_positive, metavar="N", help="trials for each model (default: 20, unless --time is given)")
    tune("--time", metavar="DURATION", help="start no trial after this long, such as 30m")
    parsers["predict"].add_argument("--pairs", metavar="PATH", help="short for --set predict.pairs.path=PATH")
    parsers["rollback"].add_argument("--to", metavar="RUN_ID", help="which run (default: the one before this one)")
    parsers["forget"].add_argument("users", nargs="+", metavar="USER", help="ids as the tables have them")
    for name in ("run", "ingest"):
        parsers[name].add_argument(
            "--reload", action="store_true", help="replace all that the input's files gave before"
        )
    for name in ("run", "ingest", "recommend"):
        parsers[name].add_argument("--force", action="store_true", help="accept what the gate would refuse")
    for name, command in (parsers | {"demo": demo}).items():
        command.add_argument("--set", action="append", default=[], metavar="KEY=VALUE", help="override a setting")
        command.set_defaults(as_of=None, reload=False, force=False, pairs=None)
        if name in _WITH_AS_OF:
            command.add_argument("--as-of", metavar="TIME", help="hold back later events (ISO time; default: now)")
    return parser


class _ShowVersion(argparse.Action):
    """Looks the version up only when asked: a wheel on --py-files may have none to find."""

    def __call__(self, parser: argparse.ArgumentParser, *_: object, **__: object) -> None:
        print(f"yeanay {version('yeanay')}")
        parser.exit()


def _dispatch(arguments: argparse.Namespace) -> None:
    # Imported late, so that --help answers at once and a mistake in the config before MLflow has loaded.
    from yeanay.config.loading import load_config

    if arguments.command == "demo":
        from yeanay.commands.demo import write_demo

        arguments.command, arguments.config = "run", write_demo(arguments.dir)
        print(f"Wrote a synthetic shop log and {arguments.config}; running it.", flush=True)
    config = load_config(
        arguments.config, arguments.set + [f"predict.pairs.path={json.dumps(arguments.pairs)}"] * bool(arguments.pairs)
    )
    if arguments.command == "check":
        from yeanay.commands.check import check

        check(config)
    elif arguments.command == "tune":
        from yeanay.commands.tune import tune

        tune(config, as_of=arguments.as_of, models=arguments.model, trials=arguments.trials, budget=arguments.time)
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


def main(argv: Sequence[str] | None = None) -> None:
    arguments = _parser().parse_args(argv)
    os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")
    if threading.current_thread() is threading.main_thread():
        signal.signal(signal.SIGTERM, _terminated)
    try:
        _dispatch(arguments)
    except YeanayError as error:
        sys.exit(f"yeanay: {redact_text(str(error))}")
    except ModuleNotFoundError as error:
        if not re.match("pyspark|py4j", error.name or ""):
            raise
        sys.exit(f"yeanay: {first_line(error)}: install yeanay with its 'local' extra, or run it with spark-submit.")
    except KeyboardInterrupt:
        sys.exit("yeanay: interrupted.")
    except Exception as error:
        # Spark finds some mistakes, such as a damaged file or a bad time_format, only once it reads the rows.
        if not re.match("pyspark|py4j", type(error).__module__) or "Python" in type(error).__name__:
            raise
        sys.exit(
            f"yeanay: Spark failed: {redact_text(first_line(error))} (set YEANAY_SPARK_LOG to a file for its log)."
        )
