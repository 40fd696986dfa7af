"""Recognises erased users, however their id is spelt and even in a record that cannot be parsed."""

from pyspark.sql import Column
from pyspark.sql import functions as F

from yeanay.ingest.ids import id_text
from yeanay.store.erasure import Erased
from yeanay_udfs.data.ids import IdRule

_BREAKS = r"""\s"',;|:={}\[\]"""
_MOST_WORDS = 8


def is_erased(erased: Erased, user: Column, rule: IdRule) -> Column:
    """`user` is the id as it was written."""
    if not erased.digests:
        return F.lit(False)
    text = user.cast("string")
    user_id = id_text(text, rule)
    found = erased.includes(user_id) | (~text.eqNullSafe(user_id) & erased.includes(text))
    if erased.has_old_spellings and rule.strips_floats:
        number = F.when(user_id.rlike("^-?(0|[1-9][0-9]{0,14})$"), user_id.cast("double"))
        found |= erased.includes(F.concat(user_id, F.lit(".0"))) | erased.includes(number.cast("string"))
    return found


def _possible_ids(record: Column) -> Column:
    """Each field, each quoted text and each run of a few words. An id may itself hold spaces, quotes or separators."""
    unquoted = F.regexp_replace(record, r'["\\]"', '"')
    word = f"[^{_BREAKS}]++"
    runs = (rf"(?<![^{_BREAKS}])(?=({word}(?:[{_BREAKS}]++{word}){{{more}}}))" for more in range(_MOST_WORDS))
    quoted = F.regexp_extract_all(record, F.lit(r'("(?:[^"\\]++|\\.)*+")'))
    decoded = F.transform(quoted, lambda text: F.get_json_object(F.concat(F.lit("["), text, F.lit("]")), "$[0]"))
    fields = F.split(record, r"[,;|\t]|::")
    return F.concat(fields, decoded, *(F.regexp_extract_all(unquoted, F.lit(run)) for run in runs))


def names_erased_user(erased: Erased, user: Column, record: Column, rule: IdRule) -> Column:
    """In a row whose user cannot be read, any part of the record may be the id."""
    in_record = F.exists(_possible_ids(record), lambda text: is_erased(erased, text, rule))
    return F.when(user.isNotNull(), is_erased(erased, user, rule)).otherwise(F.coalesce(in_record, F.lit(False)))
