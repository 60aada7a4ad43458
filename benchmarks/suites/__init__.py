"""Each suite is a function from a `Bench` to a `Result`."""

from benchmarks.suites import (
    checks,
    episodes,
    faces,
    growth,
    in_place,
    large_episodes,
    lips,
    size,
    speech,
    step,
    video,
)

HEADLINE_SUITES = {
    "faces": faces.active_speakers,
    "partners": faces.partners,
    "lips": lips.lip_reading,
    "icefall": speech.icefall,
    "wespeaker": speech.wespeaker,
    "clips": video.video_clips,
    "episodes": episodes.episodes,
    "pi0": episodes.pi0,
}
SUITES = HEADLINE_SUITES | {
    "step": step.step,
    "lips-h264": lips.from_h264,
    "short": faces.short_epochs,
    "720p": video.large_pictures,
    "in-place": in_place.in_place,
    "large-episodes": large_episodes.large_episodes,
    "checksums": checks.checksums,
    "requests": checks.requests,
    "memory": checks.memory,
    "soak": checks.soak,
    "scale": size.scale,
    "growth": growth.growth,
}
