import numpy as np
import pytest

from support import shop_config
from yeanay.evaluation.comparison import compare
from yeanay.evaluation.metrics import Measurement
from yeanay_udfs.metrics.at_k import AT_K, BANDS, Counts, Totals
from yeanay_udfs.runtime.arrays import GROUPS


def measurement(ndcg, dislikes, hits=0):
    """One user in each group, the first `dislikes` of whom have one dislike in their list."""
    sums = np.zeros((GROUPS + len(BANDS), 1, len(AT_K)))
    sums[:GROUPS, 0, AT_K.index("ndcg")], sums[:dislikes, 0, AT_K.index("fdr")] = ndcg, 1 / 10
    sums[:GROUPS, 0, AT_K.index("precision")] = hits / 10 / GROUPS
    counts = Counts(negatives=GROUPS)
    totals = Totals(sums[None], np.ones((len(sums), 4), int), np.zeros((GROUPS, 2)), np.zeros((1, 1)), counts)
    return Measurement((10,), frozenset(), totals)


def decide(validation, *overrides):
    """On test, popularity is best at everything, which must not matter."""
    config = shop_config("models={bpr: {}, als: {}}", "recommend.caution=auto", *overrides)
    baselines = {name: dict.fromkeys(validation["bpr"], (0.1, 0)) for name in ("popularity", "trending")}
    measured = {
        name: {
            "validation": {float(caution): measurement(*figures) for caution, figures in curve.items()},
            "test": {
                float(caution): measurement(*((0.9, 0) if name == "popularity" else (0.1, 300))) for caution in curve
            },
        }
        for name, curve in (baselines | validation).items()
    }
    return compare(config, measured, has_risk=True)


CURVES = {"bpr": {0: (0.50, 200), 2: (0.49, 120), 8: (0.45, 20)}, "als": {0: (0.495, 150), 2: (0.48, 50), 8: (0.3, 10)}}


@pytest.mark.parametrize(
    ("overrides", "winner"),
    [
        ((), ("bpr", 2)),
        (("recommend.allowance=0.2",), ("bpr", 8)),
        (("recommend.allowance=0",), ("bpr", 0)),
        (("recommend.caution=0",), ("als", 0)),
        (("recommend.caution=2",), ("als", 2)),
        (("recommend.model=als", "recommend.allowance=0.05"), ("als", 2)),
    ],
)
def test_the_fewest_dislikes_within_the_allowance_win(overrides, winner):
    assert decide(CURVES, *overrides).winner == winner


@pytest.mark.parametrize(
    ("curve", "reason"),
    [({0: (0.5, 20), 2: (0.5, 0)}, "too few to tell"), ({0: (0.5, 200), 2: (0.5, 199)}, "has clearly fewer dislikes")],
)
def test_caution_is_0_and_says_why(curve, reason):
    comparison = decide({"bpr": curve, "als": dict.fromkeys(curve, (0.2, 0))})
    assert comparison.winner == ("bpr", 0)
    assert "caution is 0 because" in comparison.reason
    assert reason in comparison.reason


@pytest.mark.parametrize(("limit", "caution"), [(10, 2), (35, 8), (1, 0)])
def test_caution_gives_up_only_so_many_hits_for_a_dislike(limit, caution):
    curve = {0: (0.5, 200, 9000), 2: (0.499, 150, 8600), 8: (0.498, 100, 5500)}
    comparison = decide({"bpr": curve}, "models={bpr: {}}", f"recommend.hits_per_dislike={limit}")
    assert comparison.winner == ("bpr", caution)


@pytest.mark.parametrize(("als", "winner"), [(0.2, "blend"), (0.35, "als")])
def test_a_learned_blend_yields_to_a_configured_model_and_not_to_its_yardsticks(als, winner):
    figures = {"popularity": 0.1, "trending": 0.4, "blend": 0.3, "als": als, "blend_likes_only": 0.4}
    measured = {name: {"validation": {0.0: measurement(ndcg, 0)}} for name, ndcg in figures.items()}
    assert compare(shop_config("models={blend: {}, als: {}}"), measured, has_risk=False).winner.model == winner
