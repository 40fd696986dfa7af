"""Finds similar items as the config asks, and measures how well they predict people's next likes."""

from yeanay.common.estimates import Estimate, mean_of_groups
from yeanay.config.schema import Similar
from yeanay.dataset.blocks import Dataset
from yeanay.feedback import Feedback
from yeanay.models.base import Fitted
from yeanay.models.similarity import SimilarItems, collect_neighbours
from yeanay_udfs.metrics.next_like import count_next_likes


def find_similar(feedback: Feedback, settings: Similar, model: Fitted | None = None) -> SimilarItems:
    """`model` is the one that the settings name, fitted on this feedback."""
    if model:
        return SimilarItems.by_model(feedback, model.items, settings.k)
    if settings.within == "session":
        return SimilarItems.within_sessions(feedback, settings, settings.k)
    return SimilarItems.by_measure(feedback, settings, settings.k)


def next_like_rates(dataset: Dataset, settings: Similar, model: Fitted | None = None) -> dict[str, Estimate]:
    """By holdout, the share of users whose next like is among the neighbours of their last like in training."""
    if not dataset.holdouts:
        return {}
    training = dataset.training
    executors = training.executors
    found = find_similar(training, settings, model).found
    neighbours = executors.share(collect_neighbours(training, found, settings.k).numbers)
    item_count = len(training.all_item_ids)
    rates = {}
    for split, held in dataset.holdouts.items():
        counted = executors.map(count_next_likes, training.pairs, held.pairs, neighbours, item_count=item_count)
        hits, users = executors.total(counted)
        if users.any():
            rates[split] = mean_of_groups(hits, users, (0, 1))
    executors.release(neighbours)
    return rates
