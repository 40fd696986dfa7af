"""Item embeddings from what occurs together in time-ordered histories, sessions or baskets."""

from typing import ClassVar, Literal

import numpy as np
import pyarrow as pa
from pydantic import Field
from pyspark.sql import functions as F

from yeanay.common.errors import YeanayError
from yeanay.feedback import Feedback
from yeanay.models.base import BlockModel, Epochs, Fitted, Progress, Range, Rank, no_progress
from yeanay.models.training import train_rounds
from yeanay_udfs.models import item2vec, mllib, sgd
from yeanay_udfs.runtime.arrays import POSITIVE, Array, Arrays
from yeanay_udfs.runtime.tasks import Blocks


class Item2Vec(BlockModel):
    type: str = "item2vec"
    method: Literal["sgns", "cbow", "skipgram"] = "sgns"
    """`skipgram` is MLlib's Word2Vec, with hierarchical softmax. Its results repeat only in one partition."""
    rank: Rank = 64
    epochs: Epochs = 10
    window: int = Field(default=5, ge=1, le=1000)
    noise_items: int = Field(default=5, ge=1, le=100)
    subsample: float = Field(default=1e-3, ge=0, le=1)
    """Items with more than about this share of the events are thinned; 0 keeps all."""
    learning_rate: float = Field(default=1.0, gt=0)
    """For sgns and cbow; MLlib uses its own."""
    sharpness: float = Field(default=5.0, gt=0)
    """An item scores sharpness x its cosine with the user's taste + ln(its likes). Cosine alone lists obscure items."""
    negatives: bool = True
    negative_weight: float = Field(default=0.3, ge=0)
    """How much a rejected item turns the user's taste away."""

    search: ClassVar = {
        "rank": Range(16, 128),
        "window": Range(2, 30),
        "subsample": Range(1e-5, 1e-2),
        "sharpness": Range(2.0, 40.0),
        "negative_weight": Range(0.0, 1.0, log=False),
    }

    def sequences(self, feedback: Feedback) -> Blocks:
        return feedback.executors.map(
            item2vec.make_sequences, feedback.events, feedback.split, feedback.pairs, feedback.catalogue,
            rule_labels=feedback.rules.label, subsample=self.subsample,
        )  # fmt: skip

    def _skipgram(self, feedback: Feedback, data: Blocks, seed: int) -> Array:
        from pyspark.ml.feature import Word2Vec  # Slow to import.
        from pyspark.ml.functions import vector_to_array

        sentences = feedback.executors.to_frame(item2vec.sentences, "words array<string>", data, seed=seed)
        if sentences.where(F.size("words") > 0).isEmpty():
            raise YeanayError("Subsampling leaves item2vec no events: set its subsample to 0.")
        model = Word2Vec(
            vectorSize=self.rank, windowSize=self.window, maxIter=self.epochs, minCount=1, seed=seed,
            numPartitions=self.partitions or 1, inputCol="words", outputCol="vector",
        ).fit(sentences)  # fmt: skip
        columns = F.col("word").cast("int").alias("id"), vector_to_array(F.col("vector"), "float32").alias("features")
        found: pa.Table = model.getVectors().select(*columns).toArrow()
        return mllib.place_vectors(found, feedback.item_count, self.rank)

    def _negative_sampling(self, feedback: Feedback, data: Blocks, seed: int, progress: Progress) -> Array:
        start = sgd.start_vectors(feedback.item_count, self.rank, seed)
        _, items = train_rounds(
            feedback.executors,
            data,
            item2vec.epoch,
            item2vec.Settings(self.method == "cbow", self.window, self.noise_items, self.learning_rate),
            items={"vectors": start["vectors"], "contexts": np.zeros_like(start["vectors"]), "steps": start["steps"]},
            start_users=item2vec.no_users,
            epochs=self.epochs,
            seed=seed,
            progress=progress,
            merging=sgd.Merging(),
        )
        vectors: Array = items["vectors"] * items["contexts"].any(axis=1, keepdims=True)
        return vectors

    def item_state(self, feedback: Feedback, vectors: Array) -> Arrays:
        likes = feedback.item_counts[:, POSITIVE + 1] * vectors.any(axis=1)
        # All vectors share a direction, which says nothing about any of them.
        vectors = (vectors - likes @ vectors / max(likes.sum(), 1)) * (likes > 0)[:, None]
        return {
            "vectors": (vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-30)).astype(np.float32),
            "bias": np.log(likes + 0.1).astype(np.float32),
            "sharpness": self.sharpness,
            "negative_weight": self.negative_weight * self.negatives,
        }

    def fit(self, feedback: Feedback, seed: int, progress: Progress = no_progress) -> Fitted:
        executors, data = feedback.executors, self.sequences(feedback)
        if self.method == "skipgram":
            vectors = self._skipgram(feedback, data, seed)
        else:
            vectors = self._negative_sampling(feedback, data, seed, progress)
        executors.release(data)
        items = self.item_state(feedback, vectors)
        users = executors.map(item2vec.taste_vectors, feedback.pairs, executors.share(items))
        return Fitted("factors", items, users, relevance="exponential", fold_in="taste")
