"""What a run found, in one plain sentence. It claims only differences whose paired interval leaves out zero."""

from yeanay.config.schema import Config
from yeanay.evaluation.comparison import Comparison, likes_only_twin


def _change(comparison: Comparison, other: str, metric: str, noun: str) -> str:
    difference = comparison.results[comparison.winner.name].differences[other][metric]
    before = comparison.figure(other, metric)
    if before is None or not (difference.low > 0 or difference.high < 0):
        return f"about as many {noun}"
    if not before.value:
        return f"more {noun}"
    ratio = difference.value / before.value
    return (
        f"{1 + ratio:.1f} times the {noun}"
        if ratio >= 1
        else f"{abs(ratio):.0%} {'more' if ratio > 0 else 'fewer'} {noun}"
    )


def finding(comparison: Comparison, config: Config) -> str:
    winner = comparison.winner
    subject = winner.model + (f" with caution {winner.caution:g}" if winner.caution else "")
    if not comparison.split or not comparison.counts[comparison.split]["users"]:
        return f"The lists come from {subject}; no positive pair was held out, so their quality was not measured."
    if winner.name == "popularity":
        rivals = "no model beat it on validation" if config.recommend.model == "best" else "the config names it"
        return f"The lists are the popularity list, because {rivals}."
    hits = _change(comparison, "popularity", "precision", "hits")
    link = "as" if hits.startswith("about") else "of" if "times" in hits else "than"
    opening = f"On the {comparison.split} split, {subject} finds {hits} {link} the popularity list"
    baseline = likes_only_twin(winner.model, config.models) or (winner.model if winner.caution else None)
    if baseline is None:
        return f"{opening}, with {_change(comparison, 'popularity', 'fdr', 'known dislikes')}."
    cause = "learning from rejections" if baseline != winner.model else "caution"
    effects = [_change(comparison, baseline, *what) for what in (("fdr", "known dislikes"), ("precision", "hits"))]
    return f"{opening}, and {cause} gives it {' and '.join(effects)}."
