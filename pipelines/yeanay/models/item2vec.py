"""Item embeddings from what occurs together in time-ordered histories, sessions or baskets."""

from typing import ClassVar, Literal

import numpy as np
from pydantic import Field
from pyspark.sql import functions as F

from yeanay.common.errors import YeanayError
from yeanay.feedback import Feedback
from yeanay.models.base import BlockModel, Epochs, Fitted, Progress, Range, Rank, no_progress
from yeanay.models.training import train_rounds
from yeanay.spark.versions import to_arrow
from yeanay_udfs.models import item2vec, sgd
from yeanay_udfs.models.als import place_vectors
from yeanay_udfs.models.item2vec import Item2VecModel, Sequences
from yeanay_udfs.runtime.arrays import Array, unit_rows
from yeanay_udfs.runtime.blocks import Blocks, OrNone
from yeanay_udfs.runtime.tasks import bind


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

    def sequences(self, feedback: Feedback) -> Blocks[Sequences]:
        inputs = (feedback.events, OrNone(feedback.split), feedback.pairs, feedback.catalogue)
        return feedback.executors.map(
            item2vec.make_sequences, *inputs, labels=feedback.rules.label, subsample=self.subsample
        )

    def _skipgram(self, feedback: Feedback, data: Blocks[Sequences], seed: int) -> Array:
        from pyspark.ml.feature import Word2Vec  # Slow to import.
        from pyspark.ml.functions import vector_to_array

        call = bind(item2vec.sentences, feedback.block_numbers, data, seed=seed)
        sentences = feedback.executors.to_frame(call, "words array<string>")
        if sentences.where(F.size("words") > 0).isEmpty():
            raise YeanayError("Subsampling leaves item2vec no events: set its subsample to 0.")
        estimator = Word2Vec(
            vectorSize=self.rank,
            windowSize=self.window,
            maxIter=self.epochs,
            minCount=1,
            seed=seed,
            numPartitions=self.partitions or 1,
            inputCol="words",
            outputCol="vector",
        )
        words = estimator.fit(sentences).getVectors()
        features = vector_to_array(F.col("vector"), "float32")
        found = words.select(F.col("word").cast("int").alias("id"), features.alias("features"))
        return place_vectors(to_arrow(found), feedback.item_count, self.rank)

    def negative_sampling(self, feedback: Feedback, data: Blocks[Sequences], seed: int, progress: Progress) -> Array:
        """The input vectors. An item that no sample reached gets zeros."""
        settings = item2vec.Settings(self.method == "cbow", self.window, self.noise_items, self.learning_rate)
        trainer = sgd.Trainer(item2vec.epoch, settings, item2vec.no_users, sgd.Merging())
        start = item2vec.start_items(feedback.item_count, self.rank, seed)
        users, items = train_rounds(feedback.executors, data, trainer, start, self.epochs, seed, progress)
        feedback.executors.release(users)
        vectors, contexts = items.vectors
        reached: Array = vectors * contexts.any(axis=1, keepdims=True)
        return reached

    def item_model(self, feedback: Feedback, vectors: Array) -> Item2VecModel:
        likes = feedback.item_likes * vectors.any(axis=1)
        # All vectors share a direction, which says nothing about any of them.
        centred = (vectors - likes @ vectors / max(likes.sum(), 1)) * (likes > 0)[:, None]
        return Item2VecModel(
            vectors=unit_rows(centred).astype(np.float32),
            bias=np.log(likes + 0.1).astype(np.float32),
            sharpness=self.sharpness,
            negative_weight=self.negative_weight * self.negatives,
            scale=feedback.confidence_scale,
        )

    def fit(self, feedback: Feedback, seed: int, progress: Progress = no_progress) -> Fitted:
        executors = feedback.executors
        data = self.sequences(feedback)
        if self.method == "skipgram":
            vectors = self._skipgram(feedback, data, seed)
        else:
            vectors = self.negative_sampling(feedback, data, seed, progress)
        executors.release(data)
        model = self.item_model(feedback, vectors)
        return Fitted(model, executors.map(item2vec.taste_vectors, feedback.pairs, executors.share(model)))
