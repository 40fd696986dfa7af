"""The only module that talks to MLflow. It uses a client of its own, and leaves the caller's active run alone."""

import json
import logging
import math
import os
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple, TypeVar

import mlflow
import yaml
from mlflow.entities import Dataset, DatasetInput, InputTag, Metric, Param
from mlflow.exceptions import MlflowException

from yeanay.common import terminal
from yeanay.common.errors import YeanayError, first_line
from yeanay.common.redaction import redact, redact_text
from yeanay.config.schema import Config
from yeanay.store.tracking_places import find_places

Result = TypeVar("Result")
_CHAMPION = "champion"
_ROLLED_BACK = "Rolled back. "
_LONGEST_PARAMETER = 6000
_ENVIRONMENT = {
    # MLflow's own limits wait minutes for a server that is gone.
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "2",
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "30",
    "MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": "false",
}
# Without this tag the UI opens on its pages for language models.
_EXPERIMENT_TAGS = {"mlflow.experimentKind": "custom_model_development"}


def _configure_mlflow() -> None:
    for name, value in _ENVIRONMENT.items():
        os.environ.setdefault(name, value)
    logging.getLogger("mlflow").setLevel(logging.ERROR)
    logging.getLogger("alembic.runtime.migration").addFilter(_is_warning)  # MLflow 3.0 would reset a level.


def _is_warning(record: logging.LogRecord) -> bool:
    return record.levelno >= logging.WARNING


def _reason(error: Exception) -> str:
    return first_line(error)[:200]


def _flatten(values: Mapping[str, object], prefix: str = "") -> Iterator[tuple[str, object]]:
    for key, value in values.items():
        if isinstance(value, dict):
            yield from _flatten(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value


class VersionNotes(NamedTuple):
    """What the registry shows of a model version."""

    description: str
    tags: dict[str, str]


class Tracker:
    """The experiment and the registered model. MLflow must answer at the start; a later failure costs only records."""

    def __init__(self, config: Config) -> None:
        self.places = find_places(config)
        self.uri, artifacts, self.experiment, registry, self.model_name = self.places
        self.is_lost = False
        self._reported: set[str] = set()
        _configure_mlflow()
        try:
            self.client = mlflow.MlflowClient(self.uri, registry)
            found = self.client.get_experiment_by_name(self.experiment)
            if found:
                self.experiment_id = found.experiment_id
            else:
                self.experiment_id = self.client.create_experiment(self.experiment, artifacts, _EXPERIMENT_TAGS)
        except Exception as error:  # Each store raises its own kind.
            raise YeanayError(f"MLflow at {self.uri} cannot be used ({_reason(error)}): check tracking.uri.") from error
        if found and found.lifecycle_stage != "active":
            raise YeanayError(f"The MLflow experiment '{self.experiment}' is deleted: restore it, or change 'name'.")

    def require_registry(self) -> None:
        try:
            self.client.get_registered_model(self.model_name)
        except Exception as error:
            if getattr(error, "error_code", None) not in ("RESOURCE_DOES_NOT_EXIST", "NOT_FOUND"):
                raise YeanayError(
                    f"MLflow's registry cannot be asked for {self.model_name} ({_reason(error)}): check "
                    "tracking.registry_uri and tracking.registered_model."
                ) from error

    def _answers(self) -> bool:
        """Find out whether the store can be reached. Turning the question down is an answer too."""
        try:
            self.client.get_experiment(self.experiment_id)
        except MlflowException as error:
            return bool(error.get_http_status_code() < 500)
        except Exception:
            return False
        return True

    def attempt(self, action: str, call: Callable[[], Result]) -> Result | None:
        """Call MLflow. If that fails, say so and return None. `action` completes "MLflow could not"."""
        if self.is_lost:
            return None
        try:
            return call()
        except Exception as error:
            if not self._answers():
                self.is_lost = True
                terminal.say(f"MLflow stopped answering ({_reason(error)}); the run goes on without it.")
            elif action not in self._reported:
                self._reported.add(action)
                terminal.say(f"MLflow could not {action} ({_reason(error)}); the run goes on.")
            return None

    def start(self, name: str, tags: Mapping[str, str] | None = None) -> str:
        """Returns the new run's id."""
        create = partial(self.client.create_run, self.experiment_id, run_name=name, tags=dict(tags or {}))
        created = self.attempt("start a run", create)
        return str(created.info.run_id) if created else os.urandom(16).hex()

    def mark_killed(self, run_id: str) -> None:
        """Mark a run, and its children, as FAILED where they still show RUNNING."""
        with suppress(MlflowException):  # It may have been tracked elsewhere.
            children = self.client.search_runs([self.experiment_id], f"tags.mlflow.parentRunId = '{run_id}'")
            for run in [self.client.get_run(run_id), *children]:
                if run.info.status == "RUNNING":
                    self.client.set_terminated(run.info.run_id, "FAILED")

    def _versions(self, run_id: str) -> list[str]:
        # By name, since Unity Catalog cannot search by run.
        quote = '"' if "'" in self.model_name else "'"
        search = partial(self.client.search_model_versions, f"name = {quote}{self.model_name}{quote}")
        found = self.attempt("list the model's versions", search)
        return sorted((version.version for version in found or [] if version.run_id == run_id), key=int)

    def set_champion(self, run_id: str) -> None:
        """Point the alias `champion` at the run's model version, if it has one."""
        if versions := self._versions(run_id):
            set_alias = partial(self.client.set_registered_model_alias, self.model_name, _CHAMPION, versions[-1])
            self.attempt("move the alias champion", set_alias)

    def mark_rolled_back(self, run_id: str, is_rolled_back: bool) -> None:
        def mark(version: str) -> None:
            self.client.set_model_version_tag(self.model_name, version, "rolled_back", str(is_rolled_back).lower())
            described = self.client.get_model_version(self.model_name, version).description or ""
            description = _ROLLED_BACK * is_rolled_back + described.removeprefix(_ROLLED_BACK)
            self.client.update_model_version(self.model_name, version, description)

        for version in self._versions(run_id):
            self.attempt("mark a version as rolled back", partial(mark, version))

    def delete_model(self, run_id: str) -> None:
        """Delete the run's model versions and their files. Its metrics and report stay."""

        def delete(version: str) -> None:
            self.client.delete_model_version(self.model_name, version)
            # The client has no public way to delete an artifact.
            self.client._tracking_client._get_artifact_repo(run_id).delete_artifacts("model")

        for version in self._versions(run_id):
            self.attempt("delete an expired model", partial(delete, version))


class Run:
    """One MLflow run."""

    def __init__(self, tracker: Tracker, run_id: str) -> None:
        self.tracker = tracker
        self.client = tracker.client
        self.id = run_id

    def start_child(self, name: str, model: str) -> "Run":
        return Run(self.tracker, self.tracker.start(name, {"model": model, "mlflow.parentRunId": self.id}))

    @contextmanager
    def active(self) -> Iterator["Run"]:
        """Show RUNNING inside the block; afterwards FINISHED, or FAILED with the reason in the tag `error`."""
        self.tracker.attempt("set a run's status", partial(self.client.update_run, self.id, "RUNNING"))
        status = "FAILED"
        try:
            yield self
            status = "FINISHED"
        except BaseException as error:
            without_example = first_line(error).split(", as in ")[0]  # An example row names a user.
            self.tag("error", redact_text(without_example))
            raise
        finally:
            self.tracker.attempt("set a run's status", partial(self.client.set_terminated, self.id, status))

    def tag(self, key: str, value: object) -> None:
        self.tracker.attempt("set a tag", partial(self.client.set_tag, self.id, key, value))

    def log_params(self, values: Mapping[str, object]) -> None:
        params = [Param(key, str(value)[:_LONGEST_PARAMETER]) for key, value in _flatten(values)]
        self.tracker.attempt("log parameters", partial(self.client.log_batch, self.id, params=params))

    def log_curve(self, points: Sequence[Mapping[str, float]], first_step: int = 1) -> None:
        now = int(time.time() * 1000)
        metrics = [
            Metric(name, float(value), now, step)
            for step, point in enumerate(points, first_step)
            for name, value in point.items()
            if math.isfinite(value)
        ]
        self.tracker.attempt("log metrics", partial(self.client.log_batch, self.id, metrics=metrics))

    def log_metrics(self, values: Mapping[str, float], prefix: str = "") -> None:
        self.log_curve([{prefix + name: value for name, value in values.items()}], first_step=0)

    def log_text(self, text: str, name: str) -> None:
        self.tracker.attempt(f"store {name}", partial(self.client.log_text, self.id, text, name))

    def replace_text(self, text: str, name: str) -> bool:
        """Overwrite an artifact, and return whether the old one is gone. A run that MLflow lacks has none."""

        def store() -> bool:
            try:
                self.client.log_text(self.id, text, name)
            except MlflowException as error:
                if error.error_code != "RESOURCE_DOES_NOT_EXIST":
                    raise
            return True

        return bool(self.tracker.attempt(f"replace {name}", store))

    def log_config(self, config: Config) -> None:
        resolved = redact(config.model_dump(mode="json"))
        self.log_text(yaml.safe_dump(resolved, sort_keys=False, allow_unicode=True), "config.yaml")
        params = {key: resolved[key] for key in ("split", "seed", "recommend", "confidence", "window")}
        params["input"] = resolved["input"]["table"] or resolved["input"]["path"]
        self.log_params(params)

    def log_table(self, name: str, location: str, version: int) -> None:
        """Record which version of a Delta table the run read."""
        # mlflow.data.from_spark would record the latest version in place of version 0.
        source = json.dumps({"path": redact_text(location), "delta_table_version": version})
        dataset = Dataset(name, f"v{version}", "delta_table", source)
        used = DatasetInput(dataset, [InputTag("mlflow.data.context", "training")])
        self.tracker.attempt("log a dataset", partial(self.client.log_inputs, self.id, [used]))
        self.log_params({f"{name}_version": version})

    def register(self, pyfunc: Path | None, stored: str, notes: VersionNotes) -> None:
        """Add this run's model as a version: the pyfunc, or else a pointer to the stored model."""
        client = self.client
        name = self.tracker.model_name
        if not pyfunc and self.tracker.places.is_unity_catalog:
            terminal.say(f"  {name} gets no new version: Unity Catalog takes only models that can be served.")
            return

        def create() -> None:
            if pyfunc:
                client.log_artifacts(self.id, str(pyfunc), "model")
            else:
                client.log_text(self.id, redact_text(stored), "model/location.txt")
            with suppress(MlflowException):  # It exists.
                client.create_registered_model(name)
            source = f"{client.get_run(self.id).info.artifact_uri}/model"
            tags = notes.tags | {"rolled_back": "false"}
            client.create_model_version(name, source, self.id, tags, description=notes.description)

        self.tracker.attempt("register the model", create)
