"""What is made of a table's columns: names, patterns, times, channels and repeated rows."""

import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.clips.files import RATE, column, sound, write_files
from tests.sources.commands import packed, refusal, rows, run, skipped

CLOCK = (np.arange(10 * RATE) // 8).astype(np.int16)  # Each value is its time in milliseconds.


def spans(pack):
    return [(int(sample["audio"][0]), int(sample["audio"][-1]) + 1) for sample in pack]


@pytest.fixture
def table(tmp_path):
    """Writes a table beside `a.wav`, and gives the command's first arguments."""
    write_files(tmp_path, {"in/a.wav": sound(CLOCK)})

    def write(text, name="t.csv", **files):
        return "clips", write_files(tmp_path / "in", {name: text, **files}) / name, tmp_path / "out"

    return write


@pytest.mark.parametrize(
    ("names", "cells", "options"),
    [
        ("onset,offset", "4,6", ""),
        ("offset,duration", "4,2", ""),
        ("begin_time,end_time", "4,6", ""),
        ("StartTime,Stop Time", "4,6", ""),
        ("Start (ms),End (ms)", "4000,6000", ""),
        ("offset_ms,duration_ms", "4000,2000", ""),
        ("start_sample,end_sample", "32000,48000", ""),
        ("start_frame,end_frame,fps", "100,150,25", ""),
        ("start_frame,stop_frame,start_timestamp,stop_timestamp", "1,2,00:00:04.00,0:06", ""),
        ("start,end,narration_timestamp", "4,6,00:00:09.5", ""),
        ("t0,t1", "4,6", "start=t0 end=T1"),
        ("t0,t1", "4000,6000", "start_ms=t0 end_ms=t1"),
        ("cue_in_ms,len_ms", "4000,2000", "start=cue_in_ms duration=len_ms"),
        ("start,end,a,b", "1,2,4,6", "start=a end=b"),
        ("start,offset", "4,6", "end=offset"),
    ],
)
def test_times_cut_the_clip(table, names, cells, options):
    options = [f"--column={pair}" for pair in options.split()]
    pack = packed(*table(f"path,{names}\na.wav,{cells}\n"), *options)
    assert spans(pack) == [(4000, 6000)]
    assert column(pack, "start") == {"a:4.000-6.000": 4}


def test_frames_are_counted_at_the_files_own_rate(table, made):
    text = "path,start_frame,end_frame\nv.mp4,25,75\na.wav,0,5\n"
    arguments = table(text, **{"v.mp4": made["copyable.mp4"]})
    pack = packed(*arguments, "--skip-bad", "--fps", 10)
    assert list(rows(pack)) == ["v:1.000-3.000"] and len(pack[0]["video"]) == 20
    assert "its times count frames" in skipped(arguments[2])[0]


def test_parquets_own_durations_are_seconds(table):
    kind, place, out = table("", "t.parquet")
    times = {"start": pa.array([4000], pa.duration("ms")), "end": pa.array([6], pa.duration("s"))}
    pq.write_table(pa.table({"path": ["a.wav"]} | times), place)
    assert spans(packed(kind, place, out)) == [(4000, 6000)]


@pytest.mark.parametrize(
    ("names", "cells", "named"),
    [
        ("t0,t1", "4,6", "t0, t1"),
        ("clip_start,clip_end", "0:04,0:06", "clip_start, clip_end"),
        ("st,et", "4,6", "st, et"),
        ("cue,upto", "0:00:04,0:06.0", "cue, upto"),
        ("segment", '"[4, 6]"', "segment"),
        ("start,end_frame", "4,150", "end_frame"),
        ("start,offset", "4,6", "offset"),
        ("start,length", "4,2", "length"),
        ("timestamp", '"[4.0, 6.0]"', "timestamp"),
    ],
)
def test_a_time_that_is_not_understood_is_refused_until_it_is_turned_off(
    table, names, cells, named
):
    arguments = table(f"path,{names}\na.wav,{cells}\n")
    assert f"has {named}, which may be times" in refusal(*arguments)
    pack = packed(*arguments, "--column", "start=")
    assert spans(pack) == [(0, 10_000)] and set(names.split(",")) <= set(pack.index.column_names)


def test_dates_and_words_are_no_times(table):
    text = "path,timestamp,end_of_turn,start_word,to\na.wav,2024-01-02 10:00:00,1,so,ana\n"
    assert spans(packed(*table(text))) == [(0, 10_000)]


@pytest.mark.parametrize(
    "text",
    [
        "path,start,end\na.wav,NaN,6\na.wav,,\n",
        "path,start,end\na.wav,n/a,0:06\na.wav,,\n",
        "path,start,end\na.wav,4,NaN\na.wav,,\n",
        '{"path": "a.wav", "start": NaN, "end": 6}\n{"path": "a.wav", "start": null}\n',
    ],
)
def test_a_time_that_is_no_number_makes_its_row_bad(table, text):
    arguments = table(text)
    assert "Give a time, or leave it empty" in refusal(*arguments)
    assert spans(packed(*arguments, "--skip-bad")) == [(0, 10_000)]


def test_any_column_and_patterns(table):
    text = "YouTube ID,who,said,text,n\na,007,hello,old,3\n"
    given = ["path=youtube_id", "text=said", "sample_id={who}-{n:03d}", "speaker=who"]
    pack = packed(*table(text), *(f"--column={pair}" for pair in given))
    meta = {"text": "hello", "text_table": "old", "speaker": "007", "youtube_id": "a"}
    assert meta.items() <= rows(pack)["007-003"].items()
    assert "has no column path; its header has 'YouTube ID', who" in refusal(*table(text))
    assert "no such column" in refusal(*table(text), "--column", "path={video}.wav")
    assert "columns in braces" in refusal(*table(text), "--column", "path={n:99999999d}")


def test_files_that_are_named_by_their_times_are_not_cut_again(table):
    arguments = table("id,time_start,time_end\nx,3.0,9\n", **{"x_000003.wav": sound(CLOCK)})
    pack = packed(*arguments, "--column", "path={id}_{start:06d}.wav")
    assert spans(pack) == [(0, 10_000)] and column(pack, "time_start") == {"x_000003": 3}


@pytest.mark.parametrize(
    ("text", "options", "meta"),
    [
        ("a.wav 3\r\n", "", {"label": 3}),
        ("a.wav\n", "", {"text": None}),
        ("a.wav,stop\n", "", {"label": "stop"}),
        ("a.wav well, then\n", "", {"text": "well, then"}),
        ("a\tdog\n", "", {"label": "dog"}),
        ('a|"In 1850, he|"In eighteen fifty, he\n', "", {"text": '"In 1850, he'}),
        ("path label\na.wav 3\n", "", {"label": 3}),
        ("# made today\n7 a.wav so; it is\n", "n,path,text", {"n": 7, "text": "so; it is"}),
        ("a 7 so, it is\n", "path,n,text", {"n": 7, "text": "so, it is"}),
        ("a.wav|4|Stop.\n", "path,speaker,text", {"speaker": 4, "text": "Stop."}),
    ],
)
def test_lists_without_a_header(table, text, options, meta):
    pack = packed(*table(text), *(["--header", options] if options else []))
    assert meta.items() <= rows(pack)["a"].items() and len(pack) == 1


def test_a_listed_path_may_hold_spaces_and_a_wider_list_needs_names(table):
    arguments = table("air drumming/b c.wav 5 1\n", **{"air drumming/b c.wav": sound(CLOCK)})
    assert column(packed(*arguments), "label") == {"air drumming/b c": "5 1"}
    for text in ("a.wav|4|Stop.", "a.wav 4 6", "a.wav 0:04 0:06 hello"):
        assert "Name them, as in --header" in refusal(*table(text))


@pytest.mark.parametrize(
    ("cells", "levels"),
    [("0 1", [1000, 9000]), ("B a", [9000, 1000]), ("1 2", [1000, 9000]), ("BBC CNN", [5000])],
)
def test_a_channel_is_picked(table, cells, levels):
    text = "path,channel\n" + "".join(f"call.wav,{cell}\n" for cell in cells.split())
    call = sound(np.tile(np.array([1000, 9000], np.int16), (800, 1)))
    pack = packed(*table(text, **{"call.wav": call}))
    assert [sample["audio"][0] for sample in pack] == levels


def test_rows_for_one_stretch_become_one_sample_with_all_their_values(table):
    text = "path,start,end,caption,by\na.wav,1,2,one,x\na.wav,3,4,two,x\na.wav,1.0,2,uno,x\n"
    said = run(*table(text), "--dry-run").output
    assert "Would pack 2 samples" in said and "all their values are in text_all" in said
    pack = packed(*table(text))
    assert spans(pack) == [(1000, 2000), (3000, 4000)]
    assert list(column(pack, "text").values()) == ["one", "two"]
    assert list(map(json.loads, column(pack, "text_all").values())) == [["one", "uno"], ["two"]]


def test_rows_with_ids_of_their_own_stay_apart_unless_those_are_turned_off(table):
    arguments = table("sample_id,path\nx,a.wav\ny,a.wav\n")
    assert "1 of the rows repeat another's stretch under" in run(*arguments, "--dry-run").output
    assert len(packed(*arguments, "--column", "sample_id=")) == 1


def test_a_job_and_its_dry_run_say_what_each_column_became(table):
    arguments = table("File Name,onset,offset,Sentence,folder,age\na.wav,1,0:02,hi,f,3\n")
    lines = ["'File Name': the file", "onset: the start, in seconds", "Sentence: the text"]
    lines += ["offset: the end, in clock form", "folder: meta, as folder_table", "age: meta"]
    for options in (["--dry-run"], []):
        assert set(lines) <= set(map(str.strip, run(*arguments, *options).output.splitlines()))


def test_meta_from_id(tmp_path):
    names = ["007/v.1/01", "008/w/02", "stray"]
    root = write_files(tmp_path / "in", {f"{name}.wav": sound(CLOCK[:80]) for name in names})
    arguments = "clips", root, tmp_path / "out", "--meta-from-id"
    assert "fits no id" in refusal(*arguments, "{a}-{b}")
    assert "'stray': its id doesn't fit" in refusal(*arguments, "{speaker}/{group}/{n:d}")
    pack = packed(*arguments, "{speaker}/{group}/{n:d}", "--skip-bad")
    assert {"speaker": "007", "group": "v.1", "n": 1}.items() <= rows(pack)[names[0]].items()


@pytest.mark.parametrize(
    "record",
    [
        {"path": "x" * 100_000},
        {"path": "x/" * 1500 + "a.wav"},
        {"path": "x" * 1000 + ".wav"},
        {"path": "one\ntwo\nthree.wav"},
        {"path": "gone.wav", "sample_id": "x" * 100_000},
        {"path": {"array": [0.5] * 10_000}},
        {"path": "a.wav", "start": "x" * 100_000},
    ],
)
def test_no_message_quotes_more_than_a_line(table, record):
    first = {"path": "a.wav"} | ({"sample_id": "a"} if "sample_id" in record else {})
    for options in (["--dry-run"], []):
        said = refusal(*table(f"{json.dumps(first)}\n{json.dumps(record)}"), *options)
        assert max(map(len, said.splitlines())) < 700 and "\ntwo" not in said
