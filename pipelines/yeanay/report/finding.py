"""What a run found, in one plain sentence. It claims only differences whose paired interval leaves out zero."""

from yeanay.common.estimates import Estimate
from yeanay.config.schema import Config
from yeanay.evaluation.comparison import Comparison

_NOUNS = {"precision": "hits", "fdr": "known dislikes"}


def is_clear(difference: Estimate) -> bool:
    """Whether the difference's interval leaves out zero."""
    return difference.low > 0 or difference.high < 0


def _change(comparison: Comparison, other: str, metric: str) -> tuple[str, str]:
    """Word how the winner differs from another model, as ("12% more hits", "than"): the second links to its name."""
    noun = _NOUNS[metric]
    difference = comparison.results[comparison.winner.name].differences[other][metric]
    before = comparison.figure(other, metric)
    if before is None or not is_clear(difference):
        return f"about as many {noun}", "as"
    if not before.value:
        return f"more {noun}", "than"
    ratio = difference.value / before.value
    if ratio >= 1:
        return f"{1 + ratio:.1f} times the {noun}", "of"
    return f"{abs(ratio):.0%} {'more' if ratio > 0 else 'fewer'} {noun}", "than"


def finding(comparison: Comparison, config: Config) -> str:
    """Compare the winner with popularity, and with its own form that ignores dislikes."""
    winner = comparison.winner
    subject = winner.model + (f" with caution {winner.caution:g}" if winner.caution else "")
    if not comparison.split or not comparison.counts[comparison.split]["users"]:
        return f"The lists come from {subject}; no positive pair was held out, so their quality was not measured."
    if winner.name in ("popularity", "trending"):
        reason = "no model beat it on validation" if config.recommend.model == "best" else "the config names it"
        return f"The lists are the {winner.name} list, because {reason}."

    hits, link = _change(comparison, "popularity", "precision")
    opening = f"On the {comparison.split} split, {subject} finds {hits} {link} the popularity list"
    twin = comparison.results[winner.name].twin
    if not twin and not winner.caution:
        dislikes, _ = _change(comparison, "popularity", "fdr")
        return f"{opening}, with {dislikes}."
    cause = "learning from rejections" if twin else "caution"
    dislikes, _ = _change(comparison, twin or winner.model, "fdr")
    hits, _ = _change(comparison, twin or winner.model, "precision")
    return f"{opening}, and {cause} gives it {dislikes} and {hits}."
