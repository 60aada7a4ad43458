"""Packing a corpus of your own."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

from streamdata.errors import SampleError
from streamdata.format import Field, Sample
from streamdata.packs.pack import Url
from streamdata.packs.writer import Writer

Made = Sample | SampleError
Make = Callable[[Any], Made | Iterable[Made] | None]


class Summary(NamedTuple):
    """What a job added to the pack at `url`. `report` is the file that lists what it skipped."""

    url: str
    samples: int
    skipped: int
    report: str | None

    def __str__(self) -> str:
        return f"Wrote {self.samples:,} samples to {self.url}; skipped {self.skipped:,}."


def _made(make: Make, item: Any) -> Iterator[Made]:
    try:
        made = make(item)
        yield from [made] if isinstance(made, Made) else made or ()
    except SampleError as error:
        yield error


def build(
    items: Iterable[Any],
    make: Make,
    schema: Mapping[str, Field],
    url: Url,
    *,
    layout: str | None = None,
    shard_size: int | str = "1GB",
    workers: int = 1,
    ray: str | None = None,
    skip_bad: bool = False,
    overwrite: bool = False,
    append: bool = False,
    attrs: Mapping[str, Any] | None = None,
    unit_size: int | None = None,
    storage_options: Mapping[str, Any] | None = None,
    progress: bool = True,
) -> Summary:
    """Pack the samples that `make(item)` returns or yields, for each of `items`."""
    samples = skipped = 0
    with Writer(
        url,
        schema,
        layout=layout or "memmap",
        shard_size=shard_size,
        overwrite=overwrite,
        append=append,
        attrs=attrs,
        storage_options=storage_options,
    ) as writer:
        for made in (made for item in items for made in _made(make, item)):
            try:
                if isinstance(made, SampleError):
                    raise made
                writer.add(
                    made.id,
                    made.fields,
                    fps=made.fps,
                    group=made.group,
                    meta=made.meta,
                    sample_rate=made.sample_rate,
                )
                samples += 1
            except SampleError:
                if not skip_bad:
                    raise
                skipped += 1
    return Summary(str(url), samples, skipped, None)
