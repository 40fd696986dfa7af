"""Reads models of format 1, which named a scorer and a fold-in where later ones name their kind.

Their arrays and numbers have the names that today's have. A blend joined its members' names with `+`.
"""

from collections.abc import Mapping, Sequence

from yeanay_udfs.stored.values import Value, member_prefix, under_prefix, with_prefix

_BY_SCORER = {
    "constant": "popularity",
    "history": "buy_again",
    "channels": "ease",
    "neighbours": "item_knn",
    "listed": "user_knn",
    "network": "neumf",
}
# The other scorer is `factors`. A stored model's settings have its type, and a pyfunc has only its fold-in.
_BY_TYPE_OR_FOLD_IN = {
    "als": "weighted_als",
    "signed_als": "weighted_als",
    "least_squares": "weighted_als",
    "taste": "item2vec",
}


def _kind(values: Mapping[str, Value], scorer: str, name: str) -> str:
    if name == "baseline":
        return name
    if scorer in _BY_SCORER:
        return _BY_SCORER[scorer]
    if name == "als" and "mean" in values:
        return "explicit_als"
    if name == "mf" and "period_bias" in values:
        return "temporal_mf"
    return _BY_TYPE_OR_FOLD_IN.get(name, name)


def _upgrade_one(values: Mapping[str, Value], scorer: str, fold_in: str, model_type: str) -> dict[str, Value]:
    fold_in_name, *arguments = fold_in.split(" ")
    upgraded = {**values, "kind": _kind(values, scorer, model_type or fold_in_name)}
    if upgraded["kind"] == "svd":  # Without a fold-in, as in a blend that cannot be served, these are never read.
        value_kind, fill = arguments or ("ratings", "zero")
        upgraded |= {"values": value_kind, "by_user_mean": fill == "user_mean"}
    return upgraded


def upgrade(
    values: Mapping[str, Value], scorer: str, fold_in: str | None, types: Sequence[str] = ()
) -> dict[str, Value]:
    """The values as `model_from_values` takes them. `types` is the model's type, or its members', where known."""
    scorers = scorer.split("+")
    fold_ins = fold_in.split("+") if fold_in else [""] * len(scorers)
    descriptions = list(zip(scorers, fold_ins, types or [""] * len(scorers), strict=True))
    if len(descriptions) == 1:
        return _upgrade_one(values, *descriptions[0])
    upgraded: dict[str, Value] = {"kind": "blend"}
    for number, description in enumerate(descriptions):
        prefix = member_prefix(number)
        upgraded |= with_prefix(_upgrade_one(under_prefix(values, prefix), *description), prefix)
    return upgraded
