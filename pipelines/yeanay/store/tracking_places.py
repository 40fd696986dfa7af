"""Where runs are tracked and models are registered: what the config says, or else what suits the platform."""

import os
import re
from typing import NamedTuple

import mlflow

from yeanay.common.errors import YeanayError
from yeanay.config.schema import Config
from yeanay_udfs.runtime import storage


class Places(NamedTuple):
    uri: str
    artifacts: str | None  # the folder for them, unless a server decides that
    experiment: str
    registry: str | None  # None is the Databricks workspace's default
    model_name: str

    @property
    def is_unity_catalog(self) -> bool:
        if self.registry is None:
            return self.model_name.count(".") == 2
        return self.registry.startswith(("databricks-uc", "uc:"))


def _tracking_uri(config: Config) -> tuple[str, str | None]:
    uri = config.tracking.uri or os.environ.get("MLFLOW_TRACKING_URI")
    if not uri and mlflow.is_tracking_uri_set():
        uri = mlflow.get_tracking_uri()
    if not uri and "DATABRICKS_RUNTIME_VERSION" in os.environ:
        uri = "databricks"
    is_local = storage.is_local(config.warehouse)
    if uri and not (is_local and uri.startswith("sqlite:")):
        return uri, None
    if not is_local:
        raise YeanayError(
            f"MLflow's database cannot be kept in {config.warehouse}, which is not on a local disk: set tracking.uri "
            "or MLFLOW_TRACKING_URI."
        )
    _, folder = storage.locate(config.warehouse)
    return uri or f"sqlite:///{folder}/mlflow.db", f"{folder}/mlflow-artifacts"


def find_places(config: Config) -> Places:
    uri, artifacts = _tracking_uri(config)
    settings = config.tracking
    registry = settings.registry_uri or os.environ.get("MLFLOW_REGISTRY_URI")
    experiment = settings.experiment or config.name
    model_name = settings.registered_model or re.sub(r"[/:]", "_", config.name)
    has_full_catalog = "." in (config.catalog or "")
    if uri.startswith("databricks"):
        # An experiment there is a path in the workspace, whose folder must exist.
        experiment = experiment if experiment.startswith("/") else f"/Shared/yeanay-{experiment.replace('/', '_')}"
        if has_full_catalog or model_name.count(".") == 2:
            registry = registry or uri.replace("databricks", "databricks-uc", 1)
    else:
        registry = registry or uri
    places = Places(uri, artifacts, experiment, registry, model_name)
    if not places.is_unity_catalog or model_name.count(".") == 2:
        return places
    if not has_full_catalog:
        raise YeanayError(
            "Unity Catalog names a model catalog.schema.model: set 'catalog' or tracking.registered_model."
        )
    return places._replace(model_name=".".join([str(config.catalog), re.sub(r"\W", "_", model_name)]))
