"""The MLflow model's code, which MLflow copies and runs where neither Spark nor the `yeanay` package exists."""

from typing import Any

from mlflow.models import set_model
from mlflow.pyfunc.model import PythonModel

from yeanay_udfs.serving import Server


class Recommender(PythonModel):
    def load_context(self, context: Any) -> None:
        self.server = Server(context.artifacts["model"])

    # No type hints: MLflow would read them as the model's signature.
    def predict(self, context, model_input, params=None):  # type: ignore[no-untyped-def]
        return self.server.recommend(model_input, (params or {}).get("k"))


set_model(Recommender())
