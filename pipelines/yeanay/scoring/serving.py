"""Packs the published model's item side as an MLflow pyfunc. It holds nothing of any user."""

import warnings
from importlib.metadata import version
from importlib.resources import files
from pathlib import Path

import numpy as np

from yeanay.config.schema import Config
from yeanay.feedback import Feedback
from yeanay.models.base import Fitted
from yeanay.scoring.ranking import item_side, make_plan
from yeanay_udfs.runtime.kernel_cache import sources
from yeanay_udfs.stored.packed import Packed, write_packed
from yeanay_udfs.stored.values import model_to_values

_REQUIREMENTS = ("numba", "numpy", "pandas", "pyarrow", "scipy", "threadpoolctl")


def why_not_served(model: Fitted, config: Config) -> str | None:
    if model.items.fold_in() is None:
        return "this kind of model cannot place a new user"
    size = sum(np.asarray(value).nbytes for value in model_to_values(model.items).values()) / 2**30
    if size > config.serve.max_gb:
        return f"its {size:.3g} GB are past serve.max_gb"
    return None if config.serve.enabled else "serve.enabled is false"


def _copy_kernels(target: Path) -> None:
    for name, content in sources(files("yeanay_udfs")):
        (target / name).parent.mkdir(parents=True, exist_ok=True)
        (target / name).write_bytes(content)


def save_pyfunc(
    folder: Path, feedback: Feedback, model: Fitted, risk: Fitted | None, caution: float, config: Config
) -> Path:
    """Works in the given empty folder, and returns the model's path."""
    from mlflow.models import ModelSignature
    from mlflow.pyfunc import save_model
    from mlflow.types import ColSpec, ParamSchema, ParamSpec, Schema

    plan = make_plan(config.recommend, config.recommend.k, [caution])
    packed = Packed(
        item_side(feedback, model, risk), plan, feedback.id_rule, feedback.latest, feedback.ratings.by_label
    )
    write_packed(str(folder / "model.arrow"), packed)
    _copy_kernels(folder / "yeanay_udfs")
    (folder / "recommender.py").write_bytes(files("yeanay.scoring").joinpath("pyfunc.py").read_bytes())
    optional = {"user_id": "string", "confidence": "double", "rating": "double", "time": "string"}
    outputs = {"user_id": "string", "rank": "long", "item_id": "string", "score": "double", "source": "string"}
    inputs = [ColSpec("string", "item_id"), ColSpec("string", "label")]
    signature = ModelSignature(
        Schema([*inputs, *(ColSpec(kind, name, required=False) for name, kind in optional.items())]),
        Schema([ColSpec(kind, name) for name, kind in outputs.items()]),
        ParamSchema([ParamSpec("k", "long", config.recommend.k)]),
    )
    with warnings.catch_warnings(record=True):  # Advice on type hints and examples, which a signature replaces.
        save_model(
            str(folder / "model"),
            python_model=str(folder / "recommender.py"),
            artifacts={"model": str(folder / "model.arrow")},
            code_paths=[str(folder / "yeanay_udfs")],
            signature=signature,
            pip_requirements=[f"{name}=={version(name)}" for name in _REQUIREMENTS],
        )
    return folder / "model"
