"""The one rule by which a caution and a model are chosen. It is only ever given validation measurements."""

from collections.abc import Mapping
from typing import NamedTuple

from yeanay.config.schema import Recommend
from yeanay.evaluation.metrics import Measurement

CAUTIONS = (0.0, 0.5, 1.0, 1.5, 2.0, 3.0, 4.0, 5.0, 6.0, 8.0, 11.0, 16.0, 24.0, 40.0, 64.0)
# With fewer dislikes than this in all the lists together, halving them is within chance.
FEWEST_DISLIKES = 30


class Option(NamedTuple):
    model: str
    caution: float

    @property
    def name(self) -> str:
        """As the `metrics` table has it."""
        return f"{self.model}+caution" if self.caution else self.model


class Choice(NamedTuple):
    option: Option
    reason: str
    is_trade: bool = False  # whether it won by its dislikes rather than by its nDCG


def cautions_to_measure(settings: Recommend, has_risk: bool) -> tuple[float, ...]:
    fixed = [] if settings.caution == "auto" else [settings.caution]
    return tuple(sorted({*CAUTIONS, *fixed})) if has_risk else (0.0,)


def choose(options: Mapping[Option, Measurement], settings: Recommend) -> Choice:
    """The fewest dislikes within the allowance of the best nDCG, if that is clearly fewer; else the best nDCG.

    An option may give up no more than `hits_per_dislike` hits for each dislike that it avoids. The best nDCG is taken
    among the least cautious options, and the earlier option wins a tie.
    """
    k = settings.k
    allowance = settings.allowance
    ndcg = {option: measurement.at("ndcg", k).value for option, measurement in options.items()}
    least_caution = min(option.caution for option in options)
    top = max((option for option in options if option.caution == least_caution), key=ndcg.__getitem__)
    before = options[top].dislikes(k)
    if before < FEWEST_DISLIKES:
        return Choice(top, f"its validation lists hold {before} known dislikes, too few to tell what would lower them")

    def is_affordable(option: Option) -> bool:
        lost_hits = options[top].hits(k) - options[option].hits(k)
        is_fair = lost_hits <= settings.hits_per_dislike * (before - options[option].dislikes(k))
        return is_fair and ndcg[option] >= (1 - allowance) * ndcg[top]

    allowed = list(filter(is_affordable, options))
    safest = min(allowed, key=lambda option: (options[option].dislikes(k), -ndcg[option]))
    if options[safest].minus(options[top], "fdr", k).high >= 0:
        price = f"{allowance:.0%} of its validation nDCG and {settings.hits_per_dislike:g} hits a dislike"
        return Choice(top, f"nothing within {price} has clearly fewer dislikes")
    cut = 1 - options[safest].dislikes(k) / before
    cost = ndcg[safest] / (ndcg[top] or 1) - 1
    return Choice(safest, f"on validation it has {cut:.0%} fewer dislikes than {top.name}, with nDCG {cost:+.1%}", True)
