"""Keeps credentials out of the terminal, the report and MLflow."""

import re
from typing import Any

_SECRET_KEY = re.compile(r"secret|password|passwd|pwd|token|credential|key|sas|signature|auth", re.IGNORECASE)
_USER_INFO = re.compile(r"(?<=://)([^/\s:@]*):[^\s]*@|(?<=http://)[^/\s@]+@|(?<=https://)[^/\s@]+@")
_QUERY_VALUE = re.compile(r"([?&;]|-D)([\w.-]*(?:secret|password|pwd|token|credential|key|sig)[\w.-]*)=[^&;\s]+", re.I)


def redact_text(text: str) -> str:
    return _QUERY_VALUE.sub(r"\1\2=***", _USER_INFO.sub("***@", text))


def redact(value: Any, *, by_key: bool = False) -> Any:
    """A config's values with credentials starred out. Spark's and the reader's settings are also judged by name."""
    if isinstance(value, dict):
        return {
            key: "***" if by_key and _SECRET_KEY.search(key) else redact(inner, by_key=key in ("spark", "options"))
            for key, inner in value.items()
        }
    if isinstance(value, list):
        return [redact(inner) for inner in value]
    return redact_text(value) if isinstance(value, str) else value
