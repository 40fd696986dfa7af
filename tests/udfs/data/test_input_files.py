import gzip
import uuid
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from yeanay_udfs.data import input_files
from yeanay_udfs.data.input_files import LONGEST_RECORD, InputFile, UnreadableFile, copy_new_part


@pytest.fixture(scope="module")
def copy(tmp_path_factory):
    folder = tmp_path_factory.mktemp("files")

    def copied(content, known=(), name="log.csv"):
        (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        file = InputFile(str(folder / name), str(folder / "copy"), uuid.uuid4().hex, "", "utf-8", 1, ",")
        return copy_new_part(file, list(known)), Path(file.copy).read_text()

    return copied


@given(
    st.lists(st.text("ab,", min_size=1, max_size=5), min_size=1, max_size=8), st.lists(st.integers(1, 50), max_size=4)
)
def test_a_file_read_at_any_moments_of_its_writing_yields_each_line_once(copy, lines, moments):
    body, known, stored = "".join(f"{line}\n" for line in lines), [], {}
    for moment in [*sorted(moments), len(body)]:
        result, text = copy("header\n" + body[:moment], known)
        known = [content for content in known if content.origin != result.replaces] + [result.content]
        stored.pop(result.replaces, None)
        stored.setdefault(result.content.origin, []).extend(text.split())
    assert [line for own in stored.values() for line in own] == lines


def test_compressing_or_resaving_a_file_makes_nothing_new(copy):
    first, _ = copy("u,i\n1,2\n")
    again, text = copy(gzip.compress("\ufeffu,i\r\n1,2\r\n".encode()), [first.content], "log.csv.1.gz")
    assert (again.content, text) == (first.content, "")


@pytest.mark.parametrize(
    ("body", "expected"), [('1,"two\nlines"\n', True), ('1,5" disk\n2,b\n', False), ('1,"open\n2,b\n', False)]
)
def test_only_well_formed_quotes_may_span_lines(copy, body, expected):
    assert copy("u,i\n" + body)[0].is_streamed == expected


def test_a_line_past_the_limit_is_refused(copy):
    with pytest.raises(UnreadableFile, match="past the limit"):
        copy("u,i\n1,2\n" + "x" * (LONGEST_RECORD + 1) + "\n")


@pytest.mark.parametrize(("quoted", "is_streamed"), [("", True), ('1,"two\nlines"\n', True), ('1,"open\n', False)])
def test_a_copy_is_cut_into_parts_only_before_its_first_quote(tmp_path, monkeypatch, quoted, is_streamed):
    monkeypatch.setattr(input_files, "_CHUNK", 4)
    monkeypatch.setattr(input_files, "_PART_BYTES", 10)
    body = "1,2\n" * 20 + (quoted + "3,4\n" * 5) * 3 + "5,6"
    (tmp_path / "log").write_text(body)
    file = InputFile(str(tmp_path / "log"), str(tmp_path / "copy"), "", "", "utf-8", 0, ",", may_cut=True)
    copied = copy_new_part(file, [])
    *early, last = (Path(part).read_text() for part in copied.parts)
    assert "".join([*early, last]) == body
    assert early and all(part.endswith("\n") and '"' not in part for part in early)
    assert (copied.is_streamed, copied.new_lines) == (is_streamed, len(body.splitlines()))
