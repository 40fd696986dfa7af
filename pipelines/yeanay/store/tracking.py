"""The only module that talks to MLflow. It uses a client of its own, and leaves the caller's active run alone."""

import json
import logging
import math
import os
import re
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

import mlflow
import yaml
from mlflow.entities import Dataset, DatasetInput, InputTag, Metric, Param
from mlflow.exceptions import MlflowException

from yeanay.common import terminal
from yeanay.common.errors import YeanayError, first_line
from yeanay.common.redaction import redact, redact_text
from yeanay.config.schema import Config
from yeanay_udfs.runtime import storage

# MLflow's own limits wait minutes for a server that is gone.
_DEFAULTS = {"MLFLOW_HTTP_REQUEST_MAX_RETRIES": "2", "MLFLOW_HTTP_REQUEST_TIMEOUT": "30"}
_DEFAULTS |= {"MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": "false"}
_KIND = {"mlflow.experimentKind": "custom_model_development"}  # Or the UI opens on its pages for language models.


def _is_warning(record: logging.LogRecord) -> bool:
    return record.levelno >= logging.WARNING


def flatten(values: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in values.items():
        flat |= flatten(value, f"{prefix}{key}.") if isinstance(value, dict) else {prefix + key: value}
    return flat


def tracking_uri(config: Config) -> tuple[str, str | None]:
    """The URI, and where artifacts go if that is not for a server to say."""
    uri = config.tracking.uri or os.environ.get("MLFLOW_TRACKING_URI")
    uri = uri or (mlflow.get_tracking_uri() if mlflow.is_tracking_uri_set() else None)
    if uri and not uri.startswith("sqlite:"):
        return uri, None
    if not storage.is_local(config.warehouse):
        if uri:
            return uri, None
        raise YeanayError("The warehouse is not a local folder, so set tracking.uri or MLFLOW_TRACKING_URI.")
    folder = storage.locate(config.warehouse)[1]
    return uri or f"sqlite:///{folder}/mlflow.db", f"{folder}/mlflow-artifacts"


class Tracker:
    """A server that cannot be reached at the start is an error; one that is lost later costs only its records."""

    def __init__(self, config: Config) -> None:
        self.uri, artifacts = tracking_uri(config)
        self.experiment = config.tracking.experiment or config.name
        self.model_name = config.tracking.registered_model or re.sub(r"[/:]", "_", config.name)
        self.is_lost = False
        for name, value in _DEFAULTS.items():
            os.environ.setdefault(name, value)
        logging.getLogger("mlflow").setLevel(logging.ERROR)
        logging.getLogger("alembic.runtime.migration").addFilter(_is_warning)  # MLflow 3.0 would reset a level.
        try:
            self.client = mlflow.MlflowClient(self.uri, None if self.uri.startswith("databricks") else self.uri)
            found = self.client.get_experiment_by_name(self.experiment)
            self.experiment_id = (
                found.experiment_id if found else self.client.create_experiment(self.experiment, artifacts, _KIND)
            )
        except Exception as error:  # Each store raises its own kind.
            raise YeanayError(f"MLflow at {self.uri} cannot be used: {first_line(error)[:200]}.") from error
        if found and found.lifecycle_stage != "active":
            raise YeanayError(f"The MLflow experiment '{self.experiment}' is deleted: restore it, or change 'name'.")

    def attempt(self, call: Callable[[], Any]) -> Any:
        if self.is_lost:
            return None
        try:
            return call()
        except Exception as error:
            # A store that turns one request down still takes the next.
            self.is_lost = not isinstance(error, MlflowException) or error.get_http_status_code() >= 500
            what = "stopped answering" if self.is_lost else "refused a request"
            terminal.say(f"MLflow {what} ({first_line(error)[:200]}); the run goes on without it.")
            return None

    def start(self, name: str, parent: "Run | None" = None, tags: Mapping[str, str] | None = None) -> "Run":
        tags = {**(tags or {}), **({"mlflow.parentRunId": parent.id} if parent else {})}
        created = self.attempt(partial(self.client.create_run, self.experiment_id, run_name=name, tags=tags))
        return Run(self, created.info.run_id if created else os.urandom(16).hex())

    def mark_killed(self, run_id: str) -> None:
        with suppress(MlflowException):  # It may have been tracked elsewhere.
            children = self.client.search_runs([self.experiment_id], f"tags.mlflow.parentRunId = '{run_id}'")
            for run in [self.client.get_run(run_id), *children]:
                if run.info.status == "RUNNING":
                    self.client.set_terminated(run.info.run_id, "FAILED")

    def _versions(self, run_id: str) -> list[str]:
        found = self.attempt(partial(self.client.search_model_versions, f"run_id = '{run_id}'")) or []
        return sorted((version.version for version in found if version.name == self.model_name), key=int)

    def crown(self, run_id: str) -> None:
        """Point the alias `champion` at the run's model."""
        for version in self._versions(run_id)[-1:]:
            self.attempt(partial(self.client.set_registered_model_alias, self.model_name, "champion", version))

    def retire(self, run_id: str) -> None:
        """Delete the run's registered model and its files. Its metrics and report stay."""
        for version in self._versions(run_id):
            with suppress(MlflowException):
                self.client.delete_model_version(self.model_name, version)
                # The client has no public way to delete an artifact.
                self.client._tracking_client._get_artifact_repo(run_id).delete_artifacts("model")


class Run:
    def __init__(self, tracker: Tracker, run_id: str) -> None:
        self.tracker, self.client, self.id = tracker, tracker.client, run_id

    @contextmanager
    def active(self) -> Iterator["Run"]:
        """RUNNING inside; afterwards FINISHED, or FAILED with the reason in the tag `error`."""
        self.tracker.attempt(partial(self.client.update_run, self.id, "RUNNING"))
        status = "FAILED"
        try:
            yield self
            status = "FINISHED"
        except BaseException as error:
            self.tag("error", redact_text(first_line(error)).split(", as in ")[0])  # An example row names a user.
            raise
        finally:
            self.tracker.attempt(partial(self.client.set_terminated, self.id, status))

    def tag(self, key: str, value: object) -> None:
        self.tracker.attempt(partial(self.client.set_tag, self.id, key, value))

    def log_params(self, values: Mapping[str, Any]) -> None:
        params = [Param(key, str(value)[:6000]) for key, value in flatten(values).items()]
        self.tracker.attempt(partial(self.client.log_batch, self.id, params=params))

    def log_curve(self, points: Sequence[Mapping[str, float]], first_step: int = 1) -> None:
        now = int(time.time() * 1000)
        metrics = [
            Metric(name, float(value), now, step)
            for step, point in enumerate(points, first_step)
            for name, value in point.items()
            if math.isfinite(value)
        ]
        self.tracker.attempt(partial(self.client.log_batch, self.id, metrics=metrics))

    def log_metrics(self, values: Mapping[str, float], prefix: str = "") -> None:
        self.log_curve([{prefix + name: value for name, value in values.items()}], first_step=0)

    def log_text(self, text: str, name: str) -> None:
        self.tracker.attempt(partial(self.client.log_text, self.id, text, name))

    def log_config(self, config: Config) -> None:
        resolved = redact(config.model_dump(mode="json"))
        self.log_text(yaml.safe_dump(resolved, sort_keys=False, allow_unicode=True), "config.yaml")
        chosen = {key: resolved[key] for key in ("split", "seed", "recommend", "confidence", "window")}
        self.log_params(chosen | {"input": resolved["input"]["table"] or resolved["input"]["path"]})

    def register(self, pyfunc: Path | None, stored: str, not_served: str | None) -> None:
        """Make this run's model the champion: the pyfunc, or else a pointer to the stored model."""
        client, name = self.client, self.tracker.model_name

        def create() -> None:
            client.log_artifacts(self.id, str(pyfunc), "model") if pyfunc else client.log_text(
                self.id, redact_text(stored), "model/location.txt"
            )
            with suppress(MlflowException):  # It exists.
                client.create_registered_model(name)
            tags = {"not_served": not_served} if not_served else {}
            version = client.create_model_version(
                name, f"{client.get_run(self.id).info.artifact_uri}/model", self.id, tags
            )
            client.set_registered_model_alias(name, "champion", version.version)

        self.tracker.attempt(create)

    def log_table(self, name: str, location: str, version: int) -> None:
        # mlflow.data.from_spark would record the latest version in place of version 0.
        source = json.dumps({"path": redact_text(location), "delta_table_version": version})
        dataset = DatasetInput(
            Dataset(name, f"v{version}", "delta_table", source), [InputTag("mlflow.data.context", "training")]
        )
        self.tracker.attempt(partial(self.client.log_inputs, self.id, [dataset]))
        self.log_params({f"{name}_version": version})
