"""What a run found, as claims with their paired intervals. A difference is claimed only if that leaves out zero."""

from typing import NamedTuple

from yeanay.common.estimates import Estimate
from yeanay.config.schema import Config
from yeanay.evaluation.comparison import Comparison
from yeanay.evaluation.selection import Option

_NOUNS = {"precision": "hits", "fdr": "dislikes"}


class Claim(NamedTuple):
    """What one thing changes: the lists of `model` beside those of `other`."""

    subject: str  # starts a sentence
    model: str
    other: str
    differences: dict[str, Estimate]  # by metric
    changes: dict[str, str]  # the hits and the dislikes, in words

    @property
    def sentence(self) -> str:
        if not any(is_clear(self.differences[metric]) for metric in self.changes):
            return f"{self.subject}: no clear difference in {' or '.join(_NOUNS[metric] for metric in self.changes)}."
        return f"{self.subject}: {' and '.join(self.changes.values())}."


def described(option: Option) -> str:
    return option.model + (f" with caution {option.caution:g}" if option.caution else "")


def is_clear(difference: Estimate) -> bool:
    """Whether the difference's interval leaves out zero."""
    return difference.low > 0 or difference.high < 0


def has_dislikes(comparison: Comparison) -> bool:
    """Whether the reported split has any that a list could hold."""
    return bool(comparison.split and comparison.counts[comparison.split]["negatives"])


def _change(difference: Estimate, before: Estimate | None, noun: str) -> str:
    if before is None or not is_clear(difference):
        return f"no clear difference in {noun}"
    if not before.value:
        return f"more {noun}"
    ratio = difference.value / before.value
    if ratio >= 1:
        return f"{1 + ratio:.1f} times the {noun}"
    return f"{abs(ratio):.0%} {'more' if ratio > 0 else 'fewer'} {noun}"


def _claim(comparison: Comparison, subject: str, model: str, other: str) -> Claim:
    differences = comparison.results[model].differences[other]
    metrics = ("precision", "fdr") if has_dislikes(comparison) else ("precision",)
    changes = {name: _change(differences[name], comparison.figure(other, name), _NOUNS[name]) for name in metrics}
    return Claim(subject, model, other, differences, changes)


def claims(comparison: Comparison) -> list[Claim]:
    """The winner against the simple list, and what training on dislikes and caution each did for it."""
    winner = comparison.winner
    if comparison.figure(winner.name, "ndcg") is None:
        return []
    found = []
    yardstick = "trending" if "trending" in comparison.results else "popularity"
    if winner.name != yardstick:
        found.append(_claim(comparison, f"Against the {yardstick} list", winner.name, yardstick))
    if twin := comparison.results[winner.model].twin:
        found.append(_claim(comparison, "From training on dislikes", winner.model, twin))
    if winner.caution:
        found.append(_claim(comparison, f"From caution {winner.caution:g}", winner.name, winner.model))
    return found


def finding(comparison: Comparison, config: Config) -> list[str]:
    """A few sentences."""
    winner = comparison.winner
    opening = f"The lists come from {described(winner)}"
    if comparison.figure(winner.name, "ndcg") is None:
        return [f"{opening}. No like was held out, so their quality was not measured."]
    if winner.name in ("popularity", "trending"):
        reason = "no model beat it on validation" if config.recommend.model == "best" else "the config names it"
        opening = f"The lists are the {winner.name} list, because {reason}"
    return [f"{opening}.", *(claim.sentence for claim in claims(comparison))]
