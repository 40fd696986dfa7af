"""What an id is: the one rule for the log, side tables, `block`, `predict`, `forget`, stored models and the pyfunc."""

import re
from dataclasses import dataclass

import numpy as np

# pandas' default list, and what MySQL, PostgreSQL and Hive export.
MISSING_WORDS = (
    "#N/A",
    "#N/A N/A",
    "#NA",
    "-1.#IND",
    "-1.#QNAN",
    "-NaN",
    "-nan",
    "1.#IND",
    "1.#QNAN",
    "<NA>",
    "N/A",
    "NA",
    "NULL",
    "NaN",
    "None",
    "n/a",
    "nan",
    "null",
    "\\N",
)
PADDING = " \t\r\n\u00a0"
# A whole number that passed through a float, as Python writes it (17850.0) and as Java does (1.785E7).
WITH_POINT = r"^(-?[0-9]+)\.0+$"
WITH_EXPONENT = r"^-?[0-9]\.[0-9]+E[0-9]{1,2}$"
# From here on, a float of so many bytes stands for more than one whole number.
FIRST_INEXACT = {4: 2**24, 8: 2**53}


@dataclass(frozen=True)
class IdRule:
    missing: tuple[str, ...] = MISSING_WORDS
    strips_floats: bool = True

    def make_id(self, value: object) -> str | None:
        """The id as text, or None where it is missing. Raises ValueError for a float that has lost digits."""
        if value is None:
            return None
        if isinstance(value, float | np.floating):
            return self._of_float(value)
        text = str(value).strip(PADDING)
        if not text or text in self.missing:
            return None
        if self.strips_floats and re.search(WITH_EXPONENT, text):
            number = float(text)
            return str(int(number)) if number.is_integer() and abs(number) < FIRST_INEXACT[8] else text
        return re.sub(WITH_POINT, r"\1", text) if self.strips_floats else text

    def _of_float(self, number: float | np.floating) -> str | None:
        if np.isnan(number):
            return None
        if not self.strips_floats:
            return str(number)
        if abs(float(number)) >= FIRST_INEXACT[4 if isinstance(number, np.float32) else 8]:
            raise ValueError(f"The id {number} is a float too large to hold a whole number exactly: give it as text.")
        return str(int(number)) if float(number).is_integer() else str(number)
