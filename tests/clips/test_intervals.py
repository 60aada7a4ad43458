"""RTTM, SRT, VTT and TextGrid files: as a field, on frames, as spans and as excerpts."""

import json

import numpy as np
import pytest

import streamdata as sd
from streamdata.errors import ConfigError
from tests.clips.files import RATE, column, noise, sound, write_files
from tests.sources.commands import packed, refusal, run

SOUND = noise(0, 4)
WAV = sound(SOUND)
RTTM = "SPEAKER a 1 1.5 1.5 <NA> <NA> ben <NA> <NA>\nSPEAKER a 1 0.5 1.5 <NA> <NA> Zoë <NA> <NA>\n"
SRT = "1\n00:00:00,500 --> 00:00:02,000\n<i>Café</i>\n& 1 < 2\n\n"
SRT += "2\n00:00:01,500 --> 00:00:03,000\n42\n"
VTT = """WEBVTT

NOTE made up

intro
00:00.500 --> 00:02.000 align:start
<v Zoë>Café &amp; 1 &lt; 2</v>

NOTE more

00:01.500 --> 00:03.000
<v.loud ben>42
"""
SHORT_GRID = """File type = "ooTextFile"
Object class = "TextGrid"
0 4 <exists> 2
"IntervalTier" "Zoë" 0 4 2 0 0.5 "" 0.5 2 "Café & 1 < 2"
"IntervalTier" "ben" 0 4 1 1.5 3 "42"
"""
LONG_GRID = """File type = "ooTextFile"
Object class = "TextGrid"
xmin = 0
xmax = 4
tiers? <exists>
size = 1
item []:
    item [1]:
        class = "IntervalTier"
        name = "words"
        xmin = 0
        xmax = 4
        intervals: size = 1
        intervals [1]:
            xmin = 0.5
            xmax = 2
            text = "a ""b"" [2] !"
"""
BOTH = [(0.5, 2, "Zoë", "Café & 1 < 2"), (1.5, 3, "ben", "42")]
FORMS = {
    "a.rttm": (RTTM, "speakers", [(0.5, 2, "Zoë", ""), (1.5, 3, "ben", "")]),
    "a.srt": (SRT, "captions", [(start, end, "", text) for start, end, _, text in BOTH]),
    "a.en.vtt": (VTT, "captions_en", BOTH),
    "a.TextGrid": (SHORT_GRID, "tiers", BOTH),
    "textgrids/A.textgrid": (LONG_GRID, "tiers", [(0.5, 2, "words", 'a "b" [2] !')]),
}


def pack_of(tmp_path, files, *options):
    root = write_files(tmp_path / "in", {"a.wav": WAV} | files)
    return packed("clips", root, tmp_path / "pack", *options)


def intervals(pack, sample, name):
    value, meta = pack.read(sample, name)[name], pack.meta(sample)
    labels, texts = json.loads(meta[f"{name}_labels"]), json.loads(meta[f"{name}_texts"] or "[]")
    pairs = zip(value["intervals"].tolist(), value["values"].tolist(), strict=True)
    return [(*times, labels[who], texts[at] if texts else "") for times, (who, at) in pairs]


@pytest.mark.parametrize("encoding, ending", [("utf-8", "\n"), ("utf-16", " \r\n")])
@pytest.mark.parametrize("name", FORMS)
def test_each_form_becomes_a_field(tmp_path, name, encoding, ending):
    text, field, expected = FORMS[name]
    pack = pack_of(tmp_path, {name: text.replace("\n", ending).encode(encoding)})
    assert intervals(pack, "a", field) == expected


@pytest.mark.parametrize(
    "name, text, cause",
    [
        ("a.rttm", RTTM.replace("0.5", "nan"), "line 2: 'nan' is no time"),
        ("a.srt", SRT.replace("00:00:03", "00:00:01"), "line 7: it ends at 1 s"),
        ("a.srt", SRT.replace("00:00:01,500 -->", "from 1.5 to"), "line 7: 'from 1.5"),
        ("a.srt", "words", "has no line like"),
        ("a.TextGrid", SHORT_GRID[:-6], "not a whole TextGrid"),
    ],
)
def test_a_broken_file_is_named_with_its_line(tmp_path, name, text, cause):
    root = write_files(tmp_path / "in", {"a.wav": WAV, name: text})
    message = refusal("clips", root, tmp_path / "pack")
    assert name in message and cause in message


def test_youtubes_rolling_captions_say_each_line_once(tmp_path):
    cues = [
        "00:00.000 --> 00:01.000\n \none<00:00:00.500><c> two</c>",
        "00:01.000 --> 00:01.010\none two\n ",
        "00:01.010 --> 00:02.000\none two\nthree<00:00:01.500><c> four</c>",
    ]
    pack = pack_of(tmp_path, {"a.vtt": "\n\n".join(["WEBVTT", *cues])})
    assert intervals(pack, "a", "captions") == [(0, 1, "", "one two"), (1.01, 2, "", "three four")]


@pytest.fixture(scope="module")
def meetings(tmp_path_factory):
    """One RTTM file for all, which lacks the last recording."""
    turns = RTTM + "SPEAKER b 1 3 9 <NA> <NA> cy <NA> <NA>\n"
    files = {"b.Mix-Headset.wav": WAV, "c.wav": WAV, "rttm/dev.rttm": turns, "a.vtt": VTT}
    return pack_of(tmp_path_factory.mktemp("meetings"), files)


def test_pool_draws_each_speaker_on_frames(meetings):
    config = sd.Config(
        fields=["speakers", "audio"], fps=2, pool={"speakers": "frames"}, batch_size=3
    )
    (batch,) = sd.Stream(meetings, config.replace(shuffle=False))
    assert batch["speakers"].transpose(1, 2).tolist() == [
        [[0, 1, 1, 1, 0, 0, 0, 0], [0, 0, 0, 1, 1, 1, 0, 0]],
        [[0, 0, 0, 0, 0, 0, 1, 1], [0] * 8],
        [[0] * 8, [0] * 8],
    ]
    assert batch["speakers_valid"].sum(1).tolist() == [8, 8, 0]


def test_speakers_follow_their_field_to_another_name(meetings):
    renamed = sd.open(meetings.url, rename={"speakers": "who"})
    item = sd.Dataset(renamed, sd.Config(fps=1, pool={"who": "frames"}))[0]
    assert item["who"].T.tolist() == [[1, 1, 0, 0], [0, 1, 1, 0]]


def test_a_window_is_drawn_from_its_own_start(meetings):
    config = sd.Config(fps=2, pool={"speakers": "frames"}, window=4, where="sample_id == 'a'")
    assert sd.Dataset(meetings, config)[1]["speakers"].T.tolist() == [[0, 0, 0, 0], [1, 1, 0, 0]]


def test_spans_takes_the_field_as_its_table(meetings):
    config = sd.Config(fields=["audio"], fps=100, spans="captions", columns=["speaker", "text"])
    items = list(sd.Dataset({"x": meetings, "y": meetings}, config))
    assert [(item["speaker"], item["text"]) for item in items] == [row[2:] for row in BOTH] * 2
    (item,) = sd.Dataset(meetings, config.replace(spans="speakers", where="speaker == 'ben'"))
    np.testing.assert_allclose(item["audio"], SOUND[RATE * 3 // 2 : RATE * 3] / 2**15)
    with pytest.raises(ConfigError, match="a field of intervals"):
        sd.Dataset(meetings, config.replace(spans="audio"))


def test_excerpts(tmp_path):
    pack = pack_of(tmp_path, {"a.vtt": VTT.replace("03.000", "06.000")}, "--excerpts")
    assert column(pack, "text") == {"a:0.500-2.000": BOTH[0][3], "a:1.500-4.000": "42"}
    assert (pack.meta(1)["speaker"], pack.meta(1)["group"], list(pack.schema)) == (
        "ben",
        "a",
        ["audio"],
    )
    np.testing.assert_array_equal(pack[0]["audio"], SOUND[RATE // 2 : RATE * 2])
    message = refusal("clips", tmp_path / "in", tmp_path / "p", "--excerpts", "--ignore", "*.vtt")
    assert "--excerpts needs" in message


def test_an_excerpt_of_a_table_has_its_own_part_of_the_intervals(tmp_path, made):
    files = {"a.mp4": made["copyable.mp4"], "a.vtt": VTT, "t.csv": "path,start,end\na.mp4,1,1.8\n"}
    pack = packed("clips", write_files(tmp_path / "in", files) / "t.csv", tmp_path / "pack")
    assert intervals(pack, 0, "captions") == [(0, 0.8, *BOTH[0][2:]), (0.5, 0.8, "ben", "42")]


def test_intervals_after_the_end_are_told_of(tmp_path):
    root = write_files(tmp_path / "in", {"a.wav": sound(noise(0, 1)), "a.rttm": RTTM})
    assert "begin after the recording's end" in run("clips", root, tmp_path / "pack").output


def test_clips_without_intervals_can_be_added_to_a_pack_with_them(tmp_path):
    pack_of(tmp_path, {"a.rttm": RTTM})
    more = write_files(tmp_path / "more", {"b.wav": WAV, "b.srt": SRT})
    assert "--ignore" in refusal("clips", more, tmp_path / "pack", "--append")
    pack = packed("clips", more, tmp_path / "pack", "--append", "--ignore", "*.SRT")
    assert column(pack, "speakers_labels") == {"a": '["Zoë", "ben"]', "b": None}
