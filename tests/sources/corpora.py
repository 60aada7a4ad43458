"""Small corpora in the layouts that `streamdata pack` reads. Each maker returns what it wrote."""

import csv
import json
import subprocess
from pathlib import Path

import cv2
import numpy as np
import soundfile

AVA_HEADER = [
    "video_id",
    "frame_timestamp",
    *(f"entity_box_{corner}" for corner in ("x1", "y1", "x2", "y2")),
    "label",
    "entity_id",
]
AVA_LABELS = ["NOT_SPEAKING", "SPEAKING_AUDIBLE", "SPEAKING_NOT_AUDIBLE"]
EMOTIONS = ["anger", "disgust", "fear", "joy", "neutral", "sadness", "surprise"]


def write_csv(path, rows, **dialect):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    with open(path, "w", newline="", encoding="utf-8") as file:
        csv.writer(file, lineterminator="\n", **dialect).writerows(rows)


def write_wav(path, pcm, rate=16_000):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    soundfile.write(path, pcm, rate)


def ffmpeg(*arguments, stdin=None):
    subprocess.run(["ffmpeg", "-v", "error", "-y", *map(str, arguments)], input=stdin, check=True)


def make_ava_jpegs(root, videos=2, tracks=2, frames=12, *, fps=25.0, split="train"):
    """AVA's extracted layout. Returns each track's faces, labels, audio and times by id."""
    root, rng, rows, written = Path(root), np.random.default_rng(0), [], {}
    for video in (f"-vid_{number:06d}" for number in range(videos)):
        for entity in range(1, tracks + 1):
            track, count = f"{video}_0960_1020:{entity}", frames + entity
            times = (999.8 + np.arange(count) / fps).round(2)
            label_ids, faces = rng.integers(0, 3, count), []
            folder = root / "clips_videos" / split / video / track
            folder.mkdir(parents=True)
            for time, label in zip(times, label_ids, strict=True):
                path = str(folder / f"{time:.2f}.jpg")
                cv2.imwrite(path, cv2.resize(rng.integers(0, 256, (6, 6, 3), np.uint8), (50, 64)))
                faces.append(cv2.resize(cv2.imread(path, cv2.IMREAD_GRAYSCALE), (112, 112)))
                box = [0.25, 0.125, 0.75, 0.875]
                rows.append([video, f"{time:.2f}", *box, AVA_LABELS[label], track, label, track])
            audio = rng.integers(-9000, 9000, round(np.ptp(times) * 16_000), np.int16)
            write_wav(root / "clips_audios" / split / video / f"{track}.wav", audio)
            labels = (label_ids == 1).astype(np.uint8)
            written[track] = {"faces": np.array(faces), "labels": labels, "audio": audio}
            written[track]["times"] = times
    rng.shuffle(rows)
    write_csv(root / f"csv/{split}_orig.csv", [[*AVA_HEADER, "label_id", "instance_id"], *rows])
    return written


def make_manifest(root, n=3):
    """`tracks.csv`, with faces in `.npy` files. Returns each track's arrays by id."""
    root, rng, written = Path(root), np.random.default_rng(0), {}
    rows = [["sample_id", "visual_path", "audio_path", "source_fps", "labels", "speaker"]]
    for number in range(n):
        frames = 5 + number
        track = written[f"talk{number // 2}:{number}"] = {
            "faces": rng.integers(0, 256, (frames, 112, 112), np.uint8),
            "labels": rng.integers(0, 2, frames, np.uint8),
            "audio": rng.integers(-9000, 9000, frames * 1280, np.int16),
        }
        write_wav(root / f"sound/{number}.wav", track["audio"])
        np.save(root / f"{number}.npy", track["faces"])
        paths = [f"{number}.npy", f"sound/{number}.wav"]
        rows.append([list(written)[-1], *paths, 12.5, track["labels"].tolist(), "Zoë"])
    write_csv(root / "tracks.csv", rows)
    return written


def make_meld(root, n=21, *, split="train", listed=False, rate=16_000):
    """Stereo WAVs under the official table or a `meta.jsonl`. Half the clips are neutral.

    Returns each utterance's mono `audio`, `text` and `label_id` by id.
    """
    root, rng, written, rows = Path(root), np.random.default_rng(0), {}, []
    for number in range(n):
        dialogue, utterance = divmod(number, 3)
        label = 4 if number % 2 else number // 2 % 7
        name, text = f"dia{dialogue}_utt{utterance}", f'Well, it\u2019s "line" {number}\u2026'
        mono = rng.integers(-9000, 9000, rate // 20 + 97 * (number % 11), np.int16)
        write_wav(root / split / f"{name}.wav", np.stack([mono + 100, mono - 100], 1), rate)
        row = {"Utterance": text, "Speaker": "Ana", "Emotion": EMOTIONS[label]}
        row |= {"Dialogue_ID": dialogue, "Utterance_ID": utterance}
        rows.append(row | ({"audio": f"{name}.wav", "id": f"u{number}"} if listed else {}))
        written[f"{split}/{name}"] = {"audio": mono, "text": text, "label_id": label}
    if listed:
        (root / split / "meta.jsonl").write_text("".join(f"{json.dumps(row)}\n" for row in rows))
    else:
        write_csv(root / f"{split}_sent_emo.csv", [rows[0], *(row.values() for row in rows)])
    return written


def make_features(root, n=6, *, widths=(6, 4, 3)):
    """`manifest.csv` and an `.npz` a clip. Returns each clip's arrays by id."""
    root, rng, written = Path(root), np.random.default_rng(0), {}
    rows = [["video_id", "clip_id", "text", "label", "annotation", "duration_s", "mode"]]
    root.mkdir(parents=True, exist_ok=True)
    for number in range(n):
        video, clip, duration = f"-v{number // 2}", f"{number:04d}", 1.5 + number % 5
        edges = np.linspace(0, duration, 4 + number % 4)
        arrays = {
            "text_features": rng.normal(size=(len(edges) - 1, widths[0])).astype(np.float32),
            "word_intervals_s": np.stack([edges[:-1], edges[1:]], 1).astype(np.float32),
        }
        for name, rate, width in (("audio", 10, widths[1]), ("vision", 4, widths[2])):
            times = (np.arange(int(duration * rate)) + 0.5) / rate
            arrays[f"{name}_features"] = rng.normal(2, 3, (len(times), width)).astype(np.float32)
            arrays[f"{name}_times_s"] = times.astype(np.float32)
            arrays[f"{name}_valid"] = np.arange(len(times)) % 4 != 1
        np.savez(root / f"{video}__{clip}.npz", **arrays)
        annotation = ["Negative", "Neutral", "Positive"][number % 3]
        mode = ["train", "train", "train", "val", "test"][number % 5]
        label = (number % 3 - 1) * 1.25
        rows.append([video, clip, f"well, clip {number}", label, annotation, duration, mode])
        written[f"{video}/{clip}"] = arrays
    write_csv(root / "manifest.csv", rows)
    return written


def make_events(root, n=6, *, split="train", shards=2, events=None, bind=True, slots=32):
    """`n` lifetimes in `.npz` shards; all have `events` events if that is given.

    Returns each lifetime's arrays by id, under the names of the pack's fields. `tok` is a list of
    rows, and `live` is replayed event by event.
    """
    rng, written = np.random.default_rng(0), {}
    (Path(root) / split).mkdir(parents=True, exist_ok=True)
    for shard, numbers in enumerate(np.array_split(np.arange(n), shards)):
        lives = [_lifetime(rng, events or 9 + 3 * (number % 4), slots, bind) for number in numbers]
        starts = np.cumsum([0, *(len(life["tok"]) for life in lives)])
        arrays = {"lt_off": starts, "lt_seed": numbers.astype(np.int64) + 1000}
        arrays["rec_lt_off"] = np.cumsum([0, *(len(life["rec_slot"]) for life in lives)])
        births = [life["rec_birth"] + start for life, start in zip(lives, starts, strict=False)]
        arrays["rec_birth_ev"] = np.concatenate(births).astype(np.int32)
        for key, values, offsets in [
            ("tok", "tokens", "ev_tok_off"),
            ("added", "add_rid", "add_off"),
            ("evicted", "evict_rid", "evict_off"),
        ]:
            lists = [row for life in lives for row in life[key]]
            arrays[values], arrays[offsets] = (
                np.concatenate(lists),
                np.cumsum([0, *map(len, lists)]),
            )
        for key in sorted(lives[0].keys() - {"tok", "added", "evicted", "live", "rec_birth"}):
            join = np.stack if key.startswith("bind_slot") else np.concatenate
            arrays[key] = join([life[key] for life in lives])
        np.savez_compressed(Path(root) / split / f"part{shard}.npz", **arrays)
        for position, life in enumerate(lives):
            del life["added"], life["evicted"]
            written[f"{split}/part{shard}/{position}"] = life
    return written


def _lifetime(rng, events, slots, bind):
    def draw(dtype, high, *shape):
        return rng.integers(0, high, shape, dtype)

    life = {"tok": [draw("uint16", 60_000, rng.integers(0, 60)) for _ in range(events)]}
    life |= {"added": [], "evicted": []}
    current, live, record_slots, births = np.full(slots, -1, np.int16), [], [], []
    for event in range(events):
        evicted = current[(current >= 0) & (rng.random(slots) < 0.3)]
        current[np.isin(current, evicted)] = -1
        added = len(births) + np.arange(rng.integers(event == 0, 3), dtype=np.int16)
        for record in added:
            record_slots.append(rng.integers(min(slots, 5)))
            births.append(event)
            current[record_slots[-1]] = record
        life["added"].append(added)
        life["evicted"].append(evicted)
        live.append(current.copy())
    records = len(births)
    life |= {"live": np.array(live), "rec_birth": np.array(births, np.int32)}
    life["rec_slot"] = np.array(record_slots, np.int16)
    for dtype, high, names in [
        ("uint8", 3, "etype mode_gold"),
        ("int8", 2, "family op_gold corrected reverted"),
        ("int16", 30, "enum_gold ptr_gold_slot kappa" + " bind_write bind_read" * bind),
        ("int32", 1000, "dt delay"),
        ("uint64", 2**64, "gold_val_hash"),
    ]:
        life |= {name: draw(dtype, high, events) for name in names.split()}
    life["enum_legal"] = draw("uint8", 2, events, 5)
    life["op_arg_slots"] = draw("int16", slots, events, 3)
    life |= {f"rec_{name}": draw("int16", 50, records) for name in ("store", "kind", "key", "ent")}
    life["rec_val_toks"] = draw("uint16", 60_000, records, 12)
    life["rec_key_toks"] = draw("uint16", 60_000, records, 14)
    life["rec_val_hash"] = draw("uint64", 2**64, records)
    if bind:
        life |= {f"bind_slot_{name}": draw("int16", 9, 8) for name in ("ent", "attr")}
    return life


def make_flash_video(path, *, seconds=3, fps=25, flashes=(1.2,), rate=48_000, options=()):
    """A dark 64 x 48 picture that turns white for 0.08 s, with a click, at each of `flashes`.

    The top left quarter is always mid-grey, which tells which way is up.
    """
    times = np.arange(round(seconds * fps)) / fps
    frames = np.full((len(times), 48, 64), 20, np.uint8)
    sound = np.zeros((round(seconds * rate), 2), np.int16)
    for flash in flashes:
        frames[(times > flash - 1e-6) & (times < flash + 0.08 - 1e-6)] = 235
        click = 16_000 * np.sin(np.arange(rate // 100) * 2 * np.pi * 1000 / rate)
        sound[round(flash * rate) :][: len(click)] = click[:, None]
    frames[:, :24, :32] = 128
    wav = Path(path).with_name(".sound.wav")
    write_wav(wav, sound, rate)
    picture = ["-f", "rawvideo", "-pix_fmt", "gray", "-s", "64x48", "-r", fps, "-i", "-"]
    ffmpeg(
        *picture, "-i", wav, "-pix_fmt", "yuv420p", "-g", 12, *options, path, stdin=frames.tobytes()
    )
    wav.unlink()
