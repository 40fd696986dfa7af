import csv
import gzip
import io
import uuid
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from yeanay_udfs.data import input_files
from yeanay_udfs.data.compression import UnreadableFile
from yeanay_udfs.data.input_files import InputFile, scan_file
from yeanay_udfs.data.records import LONGEST_RECORD, Dialect


def text_of(copy):
    return "".join(Path(part).read_text() for part in copy.parts) if copy else ""


@pytest.fixture(scope="module")
def scan(tmp_path_factory):
    folder = tmp_path_factory.mktemp("files")

    def scanned(content, earlier=(), tonight=(), name="log.csv"):
        (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        file = InputFile(str(folder / name), str(folder / "copy"), uuid.uuid4().hex, "", "utf-8", 1, Dialect(","))
        return scan_file(file, earlier, tonight, read_all=False)

    return scanned


@given(
    st.lists(st.text("ab,", min_size=1, max_size=5), min_size=1, max_size=8), st.lists(st.integers(1, 50), max_size=4)
)
def test_a_file_read_at_any_moments_of_its_writing_yields_each_line_once(scan, lines, moments):
    body = "".join(f"{line}\n" for line in lines)
    known = []
    stored = []
    for moment in [*sorted(moments), len(body)]:
        result = scan("header\n" + body[:moment], known)
        known.append(result.content)
        if result.half_line:
            assert stored.pop() == text_of(result.half_line)
        stored += text_of(result.copy).split()
    assert stored == lines


def test_a_copy_made_in_the_middle_of_a_line_gives_way_to_the_whole_file(scan):
    cut = scan("u,i\n1,2\n3,4").content
    whole = scan("u,i\n1,2\n3,45\n", tonight=[cut])
    assert (whole.supersedes, text_of(whole.copy)) == ((cut,), "1,2\n3,45\n")


def test_compressing_or_resaving_a_file_makes_nothing_new(scan):
    first = scan("u,i\n1,2\n")
    again = scan(gzip.compress("\ufeffu,i\r\n1,2\r\n".encode()), [first.content], name="log.csv.1.gz")
    assert (again.content, again.copy) == (first.content, None)


@pytest.mark.parametrize(
    ("body", "expected"), [('1,"two\nlines"\n', True), ('1,5" disk\n2,b\n', False), ('1,"open\n2,b\n', False)]
)
def test_only_well_formed_quotes_may_span_lines(scan, body, expected):
    assert scan("u,i\n" + body).copy.is_streamed == expected


@pytest.mark.parametrize(
    ("body", "escape"),
    [('1,"12\\" pizza"\n', "\\"), ('1,"5\\""\n', "\\"), ('1,"C:\\dir\\"\n', '"'), ('1,"5"""\n', '"')],
)
def test_the_file_says_how_it_escapes_quotes(scan, body, escape):
    assert scan("u,i\n" + body * 2).copy[1:4] == ((2, 2), False, escape)


@given(st.lists(st.lists(st.text('a ,"\n', max_size=4), min_size=2, max_size=2), min_size=1, max_size=6))
def test_records_are_counted_as_they_were_written(scan, records):
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(["id", *record] for record in records)
    rows = scan("u,i,j\n" + text.getvalue() + "\n").copy.rows
    assert rows.fewest <= len(records) == rows.most - 1


def test_a_line_past_the_limit_is_refused(scan):
    with pytest.raises(UnreadableFile, match="past the limit"):
        scan("u,i\n1,2\n" + "x" * (LONGEST_RECORD + 1) + "\n")


@pytest.mark.parametrize(
    ("quoted", "is_streamed", "rows"), [("", True, 36), ('1,"two\nlines"\n', True, 39), ('1,"open\n', False, 39)]
)
def test_a_copy_is_cut_into_parts_only_before_its_first_quote(tmp_path, monkeypatch, quoted, is_streamed, rows):
    monkeypatch.setattr(input_files, "_CHUNK", 4)
    monkeypatch.setattr(input_files, "_PART_BYTES", 10)
    body = "1,2\n" * 20 + (quoted + "3,4\n" * 5) * 3 + "5,6"
    (tmp_path / "log").write_text(body)
    file = InputFile(str(tmp_path / "log"), str(tmp_path / "copy"), "", "", "utf-8", 0, Dialect(","), may_cut=True)
    copy = scan_file(file, [], [], read_all=False).copy
    *early, last = (Path(part).read_text() for part in copy.parts)
    assert "".join([*early, last]) == body
    assert early and all(part.endswith("\n") and '"' not in part for part in early)
    assert (copy.is_streamed, copy.rows) == (is_streamed, (rows, rows))
