"""The `gate` section: when a night is refused. docs/operations.md describes each check."""

from datetime import timedelta
from typing import Annotated

from pydantic import Field

from yeanay.common.settings import Duration, Section

Share = Annotated[float, Field(ge=0, le=1)]


class Gate(Section):
    """Each `min_` setting is a share of the figure's usual value, and 0 switches its check off."""

    max_rejected: Share = 0.1
    """The share of the new rows that ingest may reject."""
    max_silence: Duration | None = timedelta(days=2)
    """How long the log may go without a new event."""
    max_age: Duration | None = None
    """How old the log's last event may be."""
    min_volume: Share = 0.3
    """The number of new events."""
    min_known: Share = 0.3
    """The share of the new events that have a known user, a known item, or a popular item."""
    min_taste: Share = 0.4
    """How well the new events' items match their users' other items."""
    min_pairs: Share = 0.5
    """The number of pairs in the whole log."""
    min_label_share: Share = 0.2
    """The share of positives, and of negatives."""
    min_lift: Share = 0.8
    """The winner's nDCG over popularity's."""
