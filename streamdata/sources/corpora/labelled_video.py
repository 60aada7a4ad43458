"""Which frames of a video a list of labels stands for.

Labels belong either to the video's own frames, or to moments at a rate that the table gives. At a
constant rate that is the same. At a varying one, own frames are put on a regular timeline, and
each takes its label along.
"""

from typing import NamedTuple

import numpy as np

from streamdata.errors import SampleError
from streamdata.media import VideoReader
from streamdata.media.rates import usual_rate
from streamdata.sources.corpora import timing
from streamdata.sources.corpora.tracks import check_fps

_SPARE_FRAMES = 2  # Encoders add or drop this many at the end of a clip.


class StoredFrames(NamedTuple):
    fps: float
    times: np.ndarray  # in the video, of the picture that each stored frame shows
    labels: np.ndarray  # the position of each one's label


def is_whole_video(video: VideoReader, labels: int, fps: float) -> bool:
    """Whether this many labels cover the video. `fps` is 0 for its own rate."""
    return _are_own_frames(video, labels, fps) or _are_moments(video, labels, fps)


def frames_of_labels(
    video: VideoReader, labels: int, fps: float, start: float | None
) -> StoredFrames:
    """The labels begin at `start` seconds, or cover the whole video if that is None."""
    if start is None and not is_whole_video(video, labels, fps):
        rate = _rate(video, fps)
        raise SampleError(
            f"{video.name} has {round(video.duration * rate)} frames at {rate:g} fps for {labels} "
            "labels. Correct the labels or source_fps, or give start_sec to take a part."
        )
    if not video.constant_rate:
        if not start and _are_own_frames(video, labels, fps):
            return _own_frames(video, min(labels, len(video.times)), fps, 0.0)
        if not fps and (start or not _are_moments(video, labels, fps)):
            return _own_frames(video, labels, fps, start or 0.0)
    rate, positions = _rate(video, fps), np.arange(labels)
    return StoredFrames(rate, (start or 0.0) + positions / rate, positions)


def _rate(video: VideoReader, given: float) -> float:
    return given or check_fps(video.constant_rate or video.fps)


def _are_moments(video: VideoReader, labels: int, fps: float) -> bool:
    return abs(round(video.duration * _rate(video, fps)) - labels) <= _SPARE_FRAMES


def _are_own_frames(video: VideoReader, labels: int, fps: float) -> bool:
    if video.constant_rate:
        return False  # Moments say it all, and a rate in the table must then fit too.
    excess = abs(len(video.times) - labels)
    if round(video.duration * _rate(video, fps)) == labels and excess:
        return False  # They count the frames that were dropped, too.
    return excess <= _SPARE_FRAMES


def _own_frames(video: VideoReader, labels: int, fps: float, start: float) -> StoredFrames:
    first = int(timing.nearest_times(video.times, np.array(start)))
    times = video.times[first : first + labels]
    if len(times) < labels - _SPARE_FRAMES:
        raise SampleError(
            f"{video.name} has {len(times)} frames from {start:g} s on, for {labels} labels. "
            "Correct the labels or start_sec."
        )
    for late in times[1:][np.diff(times) > timing.MAX_GAP_SECONDS][:1]:
        raise SampleError(f"{video.name}, frame at {late:.2f} s: {timing.LONG_GAP}")
    rate = fps or check_fps(usual_rate(video.times))
    after = first + len(times)
    end = video.times[after] if after < len(video.times) else video.duration
    moments = start + np.arange(max(round((end - start) * rate), 1)) / rate
    positions = timing.nearest_times(times, moments)
    return StoredFrames(rate, times[positions], positions)
