"""What `Log.evaluate` gives."""

from dataclasses import dataclass
from html import escape

import pandas as pd
from matplotlib.figure import Figure

from yeanay.config.schema import Config
from yeanay.evaluation.comparison import Comparison
from yeanay.evaluation.experiment import metric_rows
from yeanay.report.charts import data_uri, trade_chart, with_legend
from yeanay.report.finding import finding
from yeanay.scoring.prediction import PredictionResults


@dataclass(frozen=True)
class Evaluation:
    """Models side by side. A notebook shows it as a sentence, a table and a plot."""

    config: Config
    comparison: Comparison
    prediction: PredictionResults | None

    @property
    def winner(self) -> str:
        return self.comparison.winner.model

    @property
    def caution(self) -> float:
        return self.comparison.winner.caution

    def to_pandas(self) -> pd.DataFrame:
        """Every metric, as in the `metrics` table."""
        columns = ["model", "split", "metric", "value", "low", "high"]
        return pd.DataFrame(metric_rows(self.comparison, self.prediction), columns=columns)

    def table(self) -> pd.DataFrame:
        """The main metrics of the reported split, with a row for each model."""
        rows = self.to_pandas()
        reported = rows[rows["split"] == self.comparison.split]
        wide = reported.pivot(index="model", columns="metric", values="value")
        main = [f"{name}_at_{self.comparison.k}" for name in ("precision", "recall", "ndcg", "fdr", "coverage")]
        return wide.reindex(list(self.comparison.results)).filter([*main, "rmse", "mae", "log_loss", "prediction_auc"])

    def plot(self) -> Figure:
        """Hits against dislikes."""
        return with_legend(trade_chart(self.comparison))

    def __repr__(self) -> str:
        return "\n".join([*finding(self.comparison, self.config), str(self.table().round(4))])

    def _repr_html_(self) -> str:
        table = self.table().to_html(float_format="{:.4f}".format, na_rep="")
        sentence = "<br>".join(map(escape, finding(self.comparison, self.config)))
        return f'<p>{sentence}</p>{table}<img src="{data_uri(self.plot())}">'
