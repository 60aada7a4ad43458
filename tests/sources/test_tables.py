import io
import json
from datetime import date
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.parquet
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from streamdata.errors import SampleError, StreamDataError
from streamdata.sources.readers import delimited, tables
from streamdata.sources.readers.paths import SourcePath
from streamdata.sources.readers.tables import Columns, read_table

COLUMNS = Columns(("clip_id", "score", "text"), ("note",), {"value": "score"})
HEADERLESS = Columns(COLUMNS.required, headerless=True)
CLEAN = "clip_id,score,text\n0001,0.5,it\u2019s\n82_7645,-1234.25,caf\u00e9\n"
RECORDS = [
    {"clip_id": "0001", "score": 0.5, "text": "it\u2019s"},
    {"clip_id": "82_7645", "score": -1234.25, "text": "caf\u00e9"},
]
SEMICOLONS = CLEAN.replace(",", ";").replace(".", ",")


def parquet(table):
    file = io.BytesIO()
    pyarrow.parquet.write_table(table, file)
    return file.getvalue()


VARIANTS = {
    "clean": CLEAN,
    "bom and crlf": CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
    "old mac": CLEAN.replace("\n", "\r"),
    "utf-16 tabs": CLEAN.replace(",", "\t").encode("utf-16"),
    "cp1252": CLEAN.encode("cp1252"),
    "bars": CLEAN.replace(",", "|"),
    "decimal commas": SEMICOLONS,
    "sep line": "sep=;\n" + SEMICOLONS,
    "grouped points": SEMICOLONS.replace("1234", "1.234"),
    "grouped commas": CLEAN.replace("-1234.25", '"-1,234.25"'),
    "typeset number": CLEAN.replace("-1234", "\u22121\u202f234"),
    "header words": CLEAN.replace("clip_id,score,text", " Clip ID ,VALUE,Text"),
    "title and blanks": "Scores, May\n\n,,\n" + CLEAN.replace("\n", "\n\n,,\n"),
    "spaces": CLEAN.replace(",", " ,\u00a0"),
    "quotes": '"' + CLEAN.replace(",", '","').replace("\n", '"\n"')[:-1],
    "padded quotes": CLEAN.replace("0001,0.5", '"0001" , "0.5" '),
    "trailing separator": CLEAN.replace("\n", ",\n"),
    "pandas index": "".join(f"{n or ''},{line}\n" for n, line in enumerate(CLEAN.split())),
    "joined files": CLEAN.replace("82_", "clip_id,score,text\n82_"),
    "guarded id": CLEAN.replace("0001", '="0001"'),
    "joined with marks": CLEAN.replace("82_", "\ufeffclip_id,score,text\n82_") + "\x1a",
    "json lines": "\r\n\r\n".join(map(json.dumps, RECORDS)).encode("utf-8-sig"),
    "json array": json.dumps(RECORDS, indent=2),
    "parquet": parquet(pa.Table.from_pylist(RECORDS)),
}


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    path = tmp_path_factory.mktemp("tables") / "table.csv"

    def read(content, columns=COLUMNS):
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_table(SourcePath.at(path), columns)

    return read


def records(table):
    columns = table.ids("clip_id"), table.numbers("score"), table.text("text")
    return [dict(zip(COLUMNS.required, row, strict=True)) for row in zip(*columns, strict=True)]


@pytest.mark.parametrize("variant", VARIANTS)
def test_a_table_reads_the_same_however_it_was_saved(read, variant):
    assert records(read(VARIANTS[variant])) == RECORDS


@pytest.mark.parametrize("text", [CLEAN, SEMICOLONS, "Title\n\n" + CLEAN])
def test_the_header_may_be_absent_where_the_order_is_known(read, text):
    body = "".join(line for line in text.splitlines(True) if "clip_id" not in line)
    assert records(read(body, HEADERLESS)) == records(read(text, HEADERLESS)) == RECORDS


def test_a_damaged_first_row_is_not_taken_for_a_title(read):
    table = read("a,1,b\nc,2,d,e\n", Columns(("p", "q", "r", "s"), headerless=True))
    assert table.text("p") == ["a", "c"]


def test_rows_end_only_at_line_ends_outside_quotes(read):
    table = read('clip_id,score,text\na,1,so\x85\nb,2,"two\nlines"\nc,x,\n')
    assert table.text("text") == ["so\x85", "two\nlines", ""]
    with pytest.raises(SampleError, match="row 5"):
        table.numbers("score")


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ('a,"1,234",x', "row 2: score '1,234' could be 1234 or 1.234"),
        ('a,"0,5",x\nb,0.5,x\nc,1.234,x', "row 4: score '1.234' could be"),
        ("a,1,x\n\nb,1_0,x", "row 4: score '1_0' is not a number"),
        ("a,inf,x", "row 2: score 'inf' is not a finite"),
        ("a,,x", "row 2: score is empty"),
        ("a,0,5,x", "row 2: 4 cells for 3 columns"),
        ('a,1,x\nb,1,"open\nc,1,x', "row 3: a quote is left open"),
        ("#NAME?,1,x", "row 2: clip_id '#NAME\\?' was ruined"),
        ("1.23457E+11,1,x", "row 2: clip_id .* was ruined"),
        (",1,x", "row 2: clip_id is empty"),
        ("", "has no rows"),
    ],
)
def test_a_doubtful_row_is_refused_with_its_place_and_cause(read, body, message):
    with pytest.raises(SampleError, match=f"table.csv,? {message}"):
        records(read(f"clip_id,score,text\n{body}\n"))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("clip_id,text\na,b\n", "no column score"),
        ("clip_id,score,text,Score\na,1,b,2\n", "two columns called 'score'"),
        ("clip_id,score,text,\na,0,5,b\n", "row 2: a cell lies beyond"),
        ("a,b,c\n1,2,3\n", "expected a header"),
        ('{"clip_id": 1}\n{"clip_id": }\n', "row 2: not valid JSON"),
        ('{"clip_id": 1}\n3\n', "row 2: expected an object"),
        (b"PK\x03\x04", "workbook"),
        (b"PAR1 and no more", "damaged Parquet"),
        ('{"a": ' + "[" * 100_000, "row 1: not valid JSON"),
        ("clip_id,score,text" + ",x" * 5000, "more than 4096 columns"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_doubtful_file_is_refused(read, content, message):
    with pytest.raises(SampleError, match=message):
        read(content)


def test_sizes_are_limited(read, monkeypatch):
    assert len(read(CLEAN + f'a,1,"{"0," * 100_000}"').text("text")[2]) == 200_000
    with pytest.raises(SampleError, match="row 4: a cell is longer"):
        read(CLEAN + "a,1," + "x" * (delimited.MAX_CELL + 1))
    monkeypatch.setattr(tables, "MAX_TABLE_BYTES", 10_000)
    with pytest.raises(SampleError, match="unpacks to more than"):
        read(parquet(pa.table({"score": np.zeros(100_000)})))
    with pytest.raises(SampleError, match="larger than the limit"):
        read(CLEAN * 1000)


def test_a_semicolon_table_has_decimal_commas(read):
    assert read("clip_id;score;text\na;23,976;x\n").numbers("score") == [23.976]
    with pytest.raises(SampleError, match="could be"):
        read("clip_id;score;text\na;1.234;0,5\n").numbers("score")


def test_other_columns_get_one_type_and_a_free_name(read):
    table = read(
        "clip_id,score,text,Take No.,gain,code,ok,group,mixed,speaker_id\n"
        "a,1,x,3,0.5,007,TRUE,g,1,12\n"
        "b,1,x,,2,8,false,h,x,13\n"
    )
    first, second = table.others(COLUMNS.names, taken=["group"])
    assert list(first) == ["take_no", "gain", "code", "ok", "group_table", "mixed", "speaker_id"]
    assert repr(list(first.values())) == repr([3, 0.5, "007", True, "g", "1", "12"])
    assert repr(list(second.values())) == repr([None, 2.0, "8", False, "h", "x", "13"])


TYPED = {
    "clip_id": [7, 8],
    "score": [0.1, 2],
    "text": ["a", "b"],
    "gain": [1.0, 2.0],
    "t_ns": [1_700_000_000_123_456_789, None],
    "speaker_id": [12, 13],
    "ok": [True, None],
    "code": ["12", ""],
    "words": [["a"], []],
}


@pytest.mark.parametrize("form", ["json", "parquet"])
def test_cells_keep_the_types_that_their_file_gives_them(read, form):
    table = pa.table(TYPED)
    table = read(parquet(table) if form == "parquet" else json.dumps(table.to_pylist()))
    assert (table.ids("clip_id"), table.numbers("score").tolist()) == (["7", "8"], [0.1, 2])
    wanted = TYPED | {"code": ["12", None], "words": ['["a"]', "[]"]}
    for name in list(TYPED)[3:]:
        assert repr(table.values(name)) == repr(wanted[name])
    with pytest.raises(SampleError, match="row 2: t_ns is empty"):
        table.numbers("t_ns")
    with pytest.raises(SampleError, match=r"row 1: score '0.1' is not a whole"):
        table.integers("score")


@pytest.mark.parametrize("cells", [[1, "x"], [2**64, 1], [2**60 + 1, 0.5], [1.5, True]])
def test_json_cells_that_no_one_type_holds_become_text(read, cells):
    table = read(json.dumps([RECORDS[0] | {"x": cell} for cell in cells]))
    assert table.values("x") == [str(cell).lower() for cell in cells]


def test_parquets_other_types_become_numbers_or_text(read):
    columns = {
        "price": pa.array([Decimal("1.50")]),
        "half": pa.array([0.5], pa.float32()),
        "day": pa.array([date(2024, 5, 1)]),
        "kind": pa.array(["a"]).dictionary_encode(),
        "bytes": pa.array([b"b"]),
        "absent": pa.array([float("nan")]),
    }
    (row,) = read(parquet(pa.table(columns)), Columns(())).others([], taken=[])
    assert list(row.values()) == [1.5, 0.5, "2024-05-01", "a", "b", None]


PIECES = [bytes([byte]) for byte in b',;\t|"\r\n\0 .-e10{}[]:\\\xff\xc2\x85']
PIECES += [b"score", b"\\ud800", b"1e999", b"null", b"\xef\xbb\xbf", b"9" * 5000]
EDITS = st.lists(st.tuples(st.integers(0, 2000), st.integers(0, 6), st.sampled_from(PIECES)))


@pytest.mark.slow
@settings(max_examples=500)
@given(st.sampled_from(list(VARIANTS)), EDITS, st.sampled_from([COLUMNS, HEADERLESS]))
def test_damage_gives_only_our_own_errors(read, variant, edits, columns):
    content = VARIANTS[variant]
    data = bytearray(content.encode() if isinstance(content, str) else content)
    for position, length, piece in edits:
        position %= len(data) + 1
        data[position : position + length] = piece
    try:
        table = read(bytes(data), columns)
        assert len(table.others([], taken=[])) == len(records(table)) == len(table) > 0
        table.integers("score")
    except StreamDataError as error:
        assert "table.csv" in str(error)


@pytest.mark.parametrize("large", ["1700000000123456789", "-1700000000123456789"])
def test_a_large_integer_is_not_rounded(read, large):
    table = read(f"clip_id,score,text,t_ns\na,1,x,{large}\nb,1,y,0.5\n")
    assert table.values("t_ns") == [large, "0.5"]
