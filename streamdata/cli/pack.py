"""`streamdata pack KIND SOURCE OUT`."""

import contextlib
import re
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

import click

from streamdata.cli.options import encoding_option, job_options
from streamdata.errors import ConfigError, PackError, SampleError

if TYPE_CHECKING:
    from streamdata.format import Schema
    from streamdata.format.manifest import Manifest
    from streamdata.media.picture_size import PictureSize
    from streamdata.sources.corpora.tracks import TrackFormat
    from streamdata.sources.readers.paths import SourcePath
    from streamdata.sources.source import Source

Command = Callable[..., None]


@click.group()
def pack() -> None:
    """Turn a corpus into a pack. A run that was stopped goes on when started again.

    \b
    Example:
      streamdata pack ava data/ava packs/ava-train --split train --workers 8
    """


def _kind(source: str) -> Callable[[Command], click.Command]:
    """A subcommand with its two paths, --dry-run, and the options of a job after its own."""

    def decorate(function: Command) -> click.Command:
        command = pack.command()(function)
        own, command.params = command.params, []
        click.argument("source", metavar=source)(command)
        click.argument("out")(command)
        command.params += own
        click.option(
            "--dry-run",
            is_flag=True,
            help="Check tables, paths and headers, and estimate the size. Nothing is written.",
        )(command)
        shared = click.command()(job_options(lambda: None)).params
        command.params += [one for one in shared if one.name not in {mine.name for mine in own}]
        return command

    return decorate


def _track_options(function: Command) -> Command:
    for option in [
        click.option("--dataset", metavar="NAME", help="The name for the `dataset` column."),
        click.option("--sample-rate", default=16_000, show_default=True, help="Of the audio."),
        click.option("--color", is_flag=True, help="Store RGB faces instead of grey ones."),
        click.option("--face-size", default=112, show_default=True, help="Pixels on a side."),
    ]:
        function = option(function)
    return function


def _track_format(job: dict[str, Any]) -> "TrackFormat":
    """Takes the options of `_track_options` out of `job`, but for the dataset's name."""
    from streamdata.sources.corpora.tracks import TrackFormat

    return TrackFormat(
        size=job.pop("face_size"),
        color=job.pop("color"),
        sample_rate=job.pop("sample_rate"),
        margin=job.pop("margin", 0.0),
    )


def _place(url: str, job: dict[str, Any]) -> "SourcePath":
    from streamdata.sources.readers.paths import SourcePath

    return SourcePath.at(url, job["storage_options"], job.get("encoding"), job.get("ignore", ()))


def _run(source: "Source", *, out: str, dry_run: bool, **job: Any) -> None:
    from streamdata.format.text import format_size
    from streamdata.sources.unused import account_of

    for name in ("encoding", "ignore"):  # The source's paths carry these.
        job.pop(name, None)
    if not dry_run:
        click.echo(source.pack(out, **job))
        for line in [*source.account, *account_of(source.unused, out)]:
            click.echo(line)
        return
    samples, size, problems = source.survey(out, **job)
    for problem in problems:
        click.echo(problem, err=True)
    click.echo(f"Would pack {samples:,} samples, about {format_size(size)}; {len(problems):,} bad.")
    for line in [*source.account, *account_of(source.unused, out)]:
        click.echo(line)
    if problems and not job["skip_bad"]:
        raise SampleError("Repair the bad samples above, or leave them out with --skip-bad.")


def _picture_size(_: click.Context, __: click.Parameter, text: str | None) -> "PictureSize | None":
    from streamdata.media.picture_size import PictureSize

    try:
        return None if text is None else PictureSize.parse(text)
    except ConfigError:
        raise click.BadParameter("write the shorter side, such as 224, or WIDTHxHEIGHT.") from None


def _channels(_: click.Context, __: click.Parameter, text: str | None) -> int | str | None:
    if text is None or text == "keep":
        return text
    if not re.fullmatch(r"[0-9]{1,2}", text):
        raise click.BadParameter("write keep, or the number of a channel, counted from 0.")
    return int(text)


def _column_pairs(_: click.Context, __: click.Parameter, pairs: tuple[str, ...]) -> dict[str, str]:
    columns: dict[str, str] = {}
    for pair in pairs:
        name, equals, value = pair.partition("=")
        name = re.sub(r"\W+", "_", name.lower()).strip("_")
        if not (name and equals) or name in columns:
            raise click.BadParameter("write each name once, as in path=video_id or end=stop_time.")
        columns[name] = value.strip()
    return columns


def _header(_: click.Context, __: click.Parameter, text: str | None) -> list[str]:
    if text is None:
        return []
    names = [
        name.strip()
        for name in re.split(r"[,;|\t]" if re.search(r"[,;|\t]", text) else " +", text.strip())
    ]
    if not all(re.search(r"[^\W_]", name) for name in names):
        raise click.BadParameter("write a name for each column, as in path,label.")
    return names


def _in_place_options(function: Command) -> Command:
    scan = "With --in-place: read every byte once, for checksums and sound levels."
    in_place = "Leave the media where they lie, and store only what is needed to read them."
    function = click.option("--scan", is_flag=True, help=scan)(function)
    return click.option("--in-place", is_flag=True, help=in_place)(function)


def _prefer_tars(job: dict[str, Any]) -> None:
    """In a tar, one request gets the group headers of both a clip's video and its sound."""
    job["layout"] = job["layout"] or (None if job["append"] else "tar")


def _earlier(job: dict[str, Any]) -> "Manifest | None":
    """Of the pack that --append adds to."""
    from streamdata.format import manifest
    from streamdata.layouts.base import PackFolder

    with contextlib.suppress(PackError):  # The job says what is wrong, if anything is.
        if job["append"]:
            document = PackFolder(job["out"], job["storage_options"]).document
            return manifest.parse_manifest(document, job["out"])
    return None


def _earlier_schema(job: dict[str, Any]) -> "Schema | None":
    return earlier.pack_schema if (earlier := _earlier(job)) else None


@_kind("SOURCE")
@_in_place_options
@click.option(
    "--size",
    metavar="PIXELS",
    callback=_picture_size,
    help="Resize to this shorter side, such as 256, or to WIDTHxHEIGHT.",
)
@click.option("--grey", is_flag=True, help="Store grey video instead of RGB.")
@click.option("--fps", type=float, help="Take frames at this rate.  [default: each clip's own]")
@click.option("--sample-rate", type=int, help="Resample to this.  [default: each clip's own]")
@click.option(
    "--channels",
    metavar="keep|N",
    callback=_channels,
    help="Keep the sound's channels, or take number N, counted from 0.  [default: their mean]",
)
@click.option("--keep-hdr", is_flag=True, help="Serve HDR's stored values, and map no tones.")
@click.option("--no-video", is_flag=True, help="Store only the sound.")
@click.option("--no-audio", is_flag=True, help="Store only the video.")
@click.option(
    "--root",
    metavar="DIR",
    help="Where a table's paths start, or the tars that hold its files.  [default: near the table]",
)
@click.option(
    "--column",
    "columns",
    metavar="OURS=YOURS",
    multiple=True,
    callback=_column_pairs,
    help="Take path, start, end, text or any other from this column, or from a pattern such as "
    "'{id}_{start:06d}.mp4'. With nothing after the =, from none. May be repeated.",
)
@click.option(
    "--header",
    metavar="NAMES",
    callback=_header,
    help="The columns of a table that has no header, such as path,label.",
)
@click.option(
    "--meta-from-id",
    metavar="PATTERN",
    help="Make columns from each id, as in '{speaker}/{video}/{n:d}'.",
)
@click.option(
    "--excerpts",
    is_flag=True,
    help="Make a sample of each interval in the RTTM, SRT, VTT or TextGrid files.",
)
@click.option(
    "--ignore",
    metavar="PATTERN",
    multiple=True,
    help="Leave out the files or folders of this name, such as '*.srt'. May be repeated.",
)
@encoding_option
def clips(source: str, root: str | None, **job: Any) -> None:
    """Clips of video, sound or both, with their transcripts.

    SOURCE is a folder, WebDataset tars, or tables with the column path and optionally start, end
    and text. Put a pattern of tars or tables in quotes. A sound or text file with a clip's name
    belongs to it. Video is copied where it can be and encoded as H.264 where not. Lossy sound is
    copied too, and other sound is FLAC.

    \b
    Example:
      streamdata pack clips s3://bucket/videos packs/videos --in-place
      streamdata pack clips data/lrs3/trainval packs/lrs3 --grey --workers 8
      streamdata pack clips cv/en/train.tsv packs/cv --sample-rate 16000
      streamdata pack clips epic/val.csv packs/epic --column 'path={video_id}.MP4'
      streamdata pack clips 's3://bucket/k400-{000..127}.tar' packs/k400 --size 256 --no-audio
    """
    from streamdata.sources.corpora.clips.clip_format import ClipFormat
    from streamdata.sources.corpora.clips.clip_source import clips_source
    from streamdata.sources.corpora.clips.column_options import TableOptions
    from streamdata.sources.corpora.clips.stretches import NotInStretches

    form = ClipFormat(
        size=job.pop("size"),
        grey=job.pop("grey"),
        fps=job.pop("fps"),
        sample_rate=job.pop("sample_rate"),
        video=not job.pop("no_video"),
        audio=not job.pop("no_audio"),
        **{name: job.pop(name) for name in ("channels", "keep_hdr", "in_place", "scan")},
    )
    if form.in_place:
        _prefer_tars(job)
    folder = _place(root, job) if root else None
    listed = partial(
        clips_source,
        _place(source, job),
        job["out"],
        form=form,
        codecs=job["codec"],
        tables=TableOptions(root=folder, columns=job.pop("columns"), header=job.pop("header")),
        meta_from_id=job.pop("meta_from_id"),
        earlier=_earlier_schema(job),
        excerpts=job.pop("excerpts"),
    )
    try:
        with listed(lazily=not job["dry_run"]) as found:
            _run(found, **job)
    except NotInStretches as reason:
        click.echo(f"Listing the whole source first, since {reason}.", err=True)
        with listed() as found:
            _run(found, **job)


@_kind("ROOT")
@click.option("--split", help="train, val or test. Needed if there are several.")
@click.option(
    "--media",
    type=click.Choice(["videos", "clips"]),
    help="Read orig_videos/, or clips_videos/ and clips_audios/.  [default: clips, if present]",
)
@click.option(
    "--margin",
    default=0.0,
    help="Widen boxes on each side by this share, such as 0.2. Needs videos.",
)
@_track_options
@encoding_option
def ava(source: str, split: str | None, media: str | None, dataset: str | None, **job: Any) -> None:
    """Face tracks of AVA-ActiveSpeaker or WASD.

    ROOT holds csv/<split>_orig.csv, csv/<split>_loader.csv or <video>-activespeaker.csv files,
    and the original videos or the extracted JPEGs and WAVs.

    \b
    Example:
      streamdata pack ava data/ava s3://bucket/ava-val --split val --layout tar
    """
    from streamdata.sources.corpora.ava import ava_source

    root, form = _place(source, job), _track_format(job)
    _run(ava_source(root, form=form, split=split, media=media, dataset=dataset), **job)


@_kind("TABLE")
@click.option(
    "--root", metavar="DIR", help="Where relative paths start.  [default: TABLE's folder]"
)
@_track_options
@encoding_option
def manifest(source: str, root: str | None, dataset: str | None, **job: Any) -> None:
    """Face tracks listed in a table: CSV, TSV, JSON Lines or Parquet.

    The columns are sample_id, visual_path (a .npy, a folder of JPEGs or a video), audio_path,
    source_fps and labels, and optionally start_sec, visual_kind and audio_sample_rate.

    \b
    Example:
      streamdata pack manifest data/tracks.csv packs/tracks --face-size 96 --color
    """
    from streamdata.sources.corpora.track_manifest import manifest_source

    table, form = _place(source, job), _track_format(job)
    folder = _place(root, job) if root else None
    _run(manifest_source(table, form=form, root=folder, dataset=dataset), **job)


@_kind("ROOT")
@click.option("--split", help="train, dev or test.  [default: all that are there]")
@click.option("--sample-rate", type=int, help="Resample to this.  [default: each clip's own]")
@encoding_option
def meld(source: str, split: str | None, sample_rate: int | None, **job: Any) -> None:
    """Utterances of MELD, with their text and emotion.

    ROOT holds <split>_sent_emo.csv with the folders of clips, or [data/]<split>/meta.jsonl.

    \b
    Example:
      streamdata pack meld data/MELD.Raw packs/meld-train --split train --skip-bad
    """
    from streamdata.sources.corpora.meld import meld_source

    _run(meld_source(_place(source, job), split=split, sample_rate=sample_rate), **job)


def _key_pairs(_: click.Context, __: click.Parameter, pairs: tuple[str, ...]) -> dict[str, str]:
    if not all("=" in pair for pair in pairs):
        raise click.BadParameter("write it as OURS=YOURS, such as audio_features=covarep.")
    return dict(pair.split("=", 1) for pair in pairs)


@_kind("TABLE")
@click.option("--features", metavar="DIR", help="The .npz files' folder.  [default: TABLE's]")
@click.option(
    "--pattern",
    default="{video_id}__{clip_id}.npz",
    show_default=True,
    help="A clip's file, with columns in braces.",
)
@click.option(
    "--key",
    "keys",
    metavar="OURS=YOURS",
    multiple=True,
    callback=_key_pairs,
    help="An array's name in your files, such as audio_features=covarep. May be repeated.",
)
@click.option(
    "--nonfinite",
    type=click.Choice(["error", "mask"]),
    default="error",
    show_default=True,
    help="Whether NaN or infinity makes a clip bad, or only marks its row invalid.",
)
@encoding_option
def features(
    source: str,
    features: str | None,
    pattern: str,
    keys: dict[str, str],
    nonfinite: str,
    **job: Any,
) -> None:
    """Timed text, audio and vision features, as of MOSI and MOSEI.

    TABLE has a row for each clip, with video_id, clip_id and label. Each clip has one .npz.

    \b
    Example:
      streamdata pack features mosei/label.csv packs/mosei --features mosei/npz --nonfinite mask
    """
    from streamdata.sources.corpora.features import features_source

    table, folder = _place(source, job), _place(features, job) if features else None
    mask = nonfinite == "mask"
    _run(features_source(table, folder=folder, pattern=pattern, keys=keys, mask=mask), **job)


@_kind("ROOT")
@click.option("--split", help="A folder of ROOT. Needed if there are several.")
@click.option("--slots", default=32, show_default=True, help="Columns of the `live` slot map.")
def events(source: str, split: str | None, slots: int, **job: Any) -> None:
    """Event streams, a sample for each lifetime.

    ROOT holds <split>/*.npz.

    \b
    Example:
      streamdata pack events data/events packs/events-train --split train
    """
    from streamdata.sources.corpora.events import events_source

    _run(events_source(_place(source, job), split=split, slots=slots), **job)


def _camera_codecs(_: click.Context, __: click.Parameter, specs: tuple[str, ...]) -> dict[str, str]:
    """By field. A codec that names no field comes under ""."""
    matches = (re.fullmatch(r"(?:([^:=]+)=)?(.*)", spec.strip(), re.DOTALL) for spec in specs)
    return {(match[1] or "").strip(): match[2] for match in matches if match}


@_kind("ROOT")
@_in_place_options
@click.option(
    "--size",
    metavar="PIXELS",
    callback=_picture_size,
    help="Resize the cameras to this shorter side, such as 224, or to WIDTHxHEIGHT.",
)
@click.option(
    "--codec",
    metavar="[FIELD=]CODEC",
    multiple=True,
    callback=_camera_codecs,
    help="Store the cameras, or one field, as copy, jpeg, h264, zstd or none. May be repeated.  "
    "[default: copy; with --size, jpeg]",
)
@click.option(
    "--exclude",
    metavar="FEATURE",
    multiple=True,
    help="Leave out a feature, or all that match a pattern with *. May be repeated.",
)
@click.option("--dataset", metavar="NAME", help="Put this before each id, and in a column.")
def lerobot(source: str, size: "PictureSize | None", dataset: str | None, **job: Any) -> None:
    """Robot episodes of a LeRobot dataset, v3.0 or v2.1.

    ROOT holds meta/, data/ and videos/. Each episode is a sample, and each feature a field.

    \b
    Example:
      streamdata pack lerobot data/so101_pick packs/pick
      streamdata pack lerobot data/so101_pick packs/pick-224 --size 224 --workers 8
    """
    from streamdata.layouts.shards import index_parts
    from streamdata.sources.corpora.lerobot import lerobot_source
    from streamdata.storage import Store

    root, codec = _place(source, job), job.pop("codec")
    own = {name: job.pop(name) for name in ("in_place", "scan", "exclude")}
    if earlier := _earlier(job):
        parts = index_parts(Store(job["out"], job["storage_options"]), earlier)
        own["earlier"] = earlier.attrs.get("source")
        own["taken"] = {name for part in parts for name in part.column("sample_id").to_pylist()}
    _run(lerobot_source(root, size=size, codec=codec, dataset=dataset, **own), codec={}, **job)
