"""Neural matrix factorisation in PyTorch, trained on the executors."""

from importlib.util import find_spec
from typing import Annotated, ClassVar

from pydantic import Field

from yeanay.feedback import Feedback
from yeanay.models.base import Epochs, Fitted, Progress, Range, Rank, WeightedModel, no_progress
from yeanay.models.training import keep_user_vectors, train_rounds
from yeanay_udfs.models import neumf, sgd
from yeanay_udfs.models.sampling import make_histories


class NeuMf(WeightedModel):
    type: str = "neumf"
    rank: Rank = 32
    """Of each of the two towers' embeddings."""
    layers: Annotated[list[Rank], Field(min_length=1, max_length=8)] = [32, 16]
    epochs: Epochs = 20
    learning_rate: float = Field(default=0.8, gt=0)
    regularization: float = Field(default=0.02, ge=0)
    dense_learning_rate: float = Field(default=0.0002, gt=0)
    sampled: int = Field(default=2, ge=1, le=100)
    """Unseen items drawn for each liked one."""
    candidates: int = Field(default=8, ge=1, le=100)
    """Each of those is the highest-scoring of so many."""
    negative_weight: float = Field(default=0.3, ge=0)
    """How much a rejected item counts, where a sampled unseen one counts 1."""
    batch_size: int = Field(default=2048, ge=1, le=1_000_000)

    search: ClassVar = {
        "rank": Range(8, 64),
        "learning_rate": Range(0.2, 1.5),
        "regularization": Range(0.001, 0.05),
        "negative_weight": Range(0.1, 4.0),
    }

    def unmet_need(self, roles: set[str]) -> str | None:
        if find_spec("torch") is None:
            return "needs PyTorch: install the extra 'neural' (pip install '.[neural]') on the driver and the executors"
        return super().unmet_need(roles)

    def fit(self, feedback: Feedback, seed: int, progress: Progress = no_progress) -> Fitted:
        executors = feedback.executors
        data = executors.map(make_histories, feedback.pairs, weighting=self.weighting(feedback))
        settings = neumf.Settings(**self.model_dump(include=set(neumf.Settings._fields)))
        trainer = sgd.Trainer(neumf.epoch, settings, sgd.start_users, sgd.Merging())
        start = neumf.start_items(feedback.item_count, self.rank, self.layers, seed)
        users, items = train_rounds(executors, data, trainer, start, self.epochs, seed, progress)
        executors.release(data)
        return Fitted(neumf.NeuMfModel.of(items), keep_user_vectors(executors, users))
