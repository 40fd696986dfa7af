"""Times as microseconds since 1970, from the forms that logs use."""

import re
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta

from pyspark.sql import Column
from pyspark.sql import functions as F

from yeanay.common.errors import YeanayError

# How a timestamp is written where its column has to become text.
FULL_TIME = "yyyy-MM-dd'T'HH:mm:ss.SSSSSS[XXX]"
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_COMPACT_DATE = re.compile(r"(19|20)\d\d(0[1-9]|1[0-2])[0-3]\d(\d{4}|\d{6})?")
_SPREADSHEET_DAY = re.compile(r"[34]\d{4}(\.\d+)?")
# A count above each bound would be past the year 5000 in the coarser unit.
_UNITS = ((1e11, 1e6), (1e14, 1e3), (1e17, 1.0), (1e20, 1e-3))


def parse_time(value: Column, data_type: str, time_format: str | None) -> Column:
    """NULL where the value is no time. Without an offset it is in the session's zone."""
    if data_type.startswith(("timestamp", "date")):
        return F.unix_micros(value.cast("timestamp"))
    if time_format:
        attempts = (F.try_to_timestamp(value.cast("string"), F.lit(pattern)) for pattern in (time_format, FULL_TIME))
        return F.unix_micros(F.coalesce(*attempts))
    text = value.cast("string")
    count = value.cast("double")
    if data_type == "string":  # Whole numbers parse several times faster.
        count = F.coalesce(F.when(~value.contains("."), value.cast("long").cast("double")), count)
    unit = F.coalesce(*(F.when(F.abs(count) < bound, factor) for bound, factor in _UNITS))
    of_count = F.rint(count * unit).cast("long")
    if data_type != "string":
        return of_count
    # Spark would also read a bare time of day, as today's. Testing for a date also spares a failed cast, which is slow.
    after_the_year = text.substr(5, 1)
    with_dashes = F.when(after_the_year == "/", F.translate(text, "/", "-")).otherwise(text)
    return F.when(after_the_year.isin("-", "/"), F.unix_micros(with_dashes.cast("timestamp"))).otherwise(of_count)


def refuse_dates_as_numbers(name: str, sample: Sequence[object], section: str = "input") -> None:
    """20240131, and a spreadsheet's day 45322, are also counts of seconds in 1970."""
    values = [str(value) for value in sample if value is not None]
    # Most, not all, since a few may be placeholders.
    dates = list(filter(_COMPACT_DATE.fullmatch, values))
    if 2 * len(dates) > len(values):
        time_format = "yyyyMMddHHmmss"[: len(dates[0])]
        raise YeanayError(
            f"The times in '{name}' look like {dates[0]}: set {section}.time_format, such as {time_format}."
        )
    days = list(filter(_SPREADSHEET_DAY.fullmatch, values))
    if len(days) > 0.9 * len(values):
        derive = f"make epoch seconds of them under input.derive, as ({name} - 25569) * 86400"
        advice = derive if section == "input" else "export them as dates"
        raise YeanayError(f"The times in '{name}', such as {days[0]}, look like a spreadsheet's days: {advice}.")


def to_microseconds(moment: datetime | str | None) -> int:
    """An as-of time: now by default, and UTC unless it has an offset."""
    if isinstance(moment, str):
        try:
            moment = datetime.fromisoformat(moment)
        except ValueError:
            raise YeanayError(f"--as-of '{moment}' is not an ISO time such as 2026-03-01T02:00:00Z.") from None
    # A whole second, so that the time which a run shows is the one that reproduces it.
    moment = moment or datetime.now(UTC).replace(microsecond=0) + timedelta(seconds=1)
    return (moment.replace(tzinfo=moment.tzinfo or UTC) - _EPOCH) // timedelta(microseconds=1)


def format_time(microseconds: int) -> str:
    return (_EPOCH + timedelta(microseconds=microseconds)).strftime("%Y-%m-%dT%H:%M:%SZ")
