"""The `gate` section: when a night is refused."""

from datetime import timedelta
from typing import Annotated

from pydantic import (
    Field,
)

from yeanay.common.settings import Duration, Section

Share = Annotated[float, Field(ge=0, le=1)]


class Gate(Section):
    max_rejected: Share = 0.1
    max_silence: Duration | None = timedelta(days=2)
    max_age: Duration | None = None
    min_volume: Share = 0.1
    min_pairs: Share = 0.5
    min_label_share: Share = 0.2
    min_lift: Share = 0.8
