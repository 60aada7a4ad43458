"""Runs a reader's schedule: bytes are fetched ahead, and threads assemble batches in order."""

import contextlib
import threading
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from streamdata.batch.buffer_pool import BufferPool
from streamdata.batch.chunks import Chunks
from streamdata.batch.rows import Allocate
from streamdata.batch.stopwatch import Report
from streamdata.dtypes import kind_of, to_tensor
from streamdata.errors import DamageError, StorageError, StreamDataError
from streamdata.loading.pipeline import Pipeline
from streamdata.loading.stalls import Watch, activity
from streamdata.planning.plan import Schedule
from streamdata.reading.downloads import Downloads
from streamdata.reading.files import Ranges
from streamdata.reading.finding import Fetched, Held
from streamdata.reading.range_merging import ByteSpans
from streamdata.reading.read_ahead import ANY_NUMBER, Locate, Parts, announce
from streamdata.storage import Store
from streamdata.threads import Ahead

Tensors = dict[str, Any]  # a batch as the user gets it
_Built = deque[tuple[Tensors, Report]]
_NUMPY = (np.ndarray, np.generic)
_MOST_NAMED = 64
_MANY_FILES = 512


class Resources(NamedTuple):
    threads: int
    read_ahead: int
    allocate: Allocate  # for batches
    buffers: BufferPool  # for fetched bytes
    wrap: Callable[[Tensors], Tensors]  # readies a batch to leave its process
    for_device: bool = False  # The stages after `ToDevice` are left to the loader.


class _Stretch:
    """Some of a reader's batches, planned together, and how far their bytes have been asked for."""

    def __init__(self, pipeline: Pipeline, epoch: int, schedule: Schedule, read_ahead: int) -> None:
        self.schedule, self.parts = schedule, parts_of(pipeline, schedule, read_ahead)
        self.sizes = pipeline.joiner.batch_bytes(schedule)
        self.bytes_before, self.fetched_to = np.append(0, np.cumsum(self.sizes)), 0
        self.locate = locator(pipeline, epoch, schedule)


class _Job(NamedTuple):
    stretch: _Stretch
    batches: slice  # They are assembled as one.
    held: list[Held]  # their bytes
    ends_part: bool  # It is the last to use those.


def as_tensors(arrays: dict[str, Any]) -> Tensors:
    tensors = dict(arrays)
    for key, value in arrays.items():
        if isinstance(value, _NUMPY) and kind_of(value.dtype) in "biufc":
            if isinstance(value, np.generic) or not value.flags.carray:
                value = np.array(value, order="C")
            tensors[key] = to_tensor(value)
    return tensors


@contextlib.contextmanager
def naming_samples(chunks: Chunks) -> Iterator[None]:
    """Says which samples an error interrupted."""
    try:
        yield
    except Exception as error:
        ids = [
            chunks.timeline.sample_id(sample) for sample in dict.fromkeys(chunks.samples.tolist())
        ]
        if not any(repr(sample_id) in str(error) for sample_id in ids):
            more = f" and {len(ids) - _MOST_NAMED:,} more" if len(ids) > _MOST_NAMED else ""
            note = f"The batch holds the samples {', '.join(map(repr, ids[:_MOST_NAMED]))}{more}."
            if isinstance(error, StorageError | DamageError):
                raise type(error)(f"{error} {note}") from None
            error.add_note(note)
        raise


def locator(pipeline: Pipeline, epoch: int, schedule: Schedule) -> Locate:
    def locate(first: int, stop: int) -> list[tuple[Ranges, np.ndarray]]:
        uses = np.arange(first, stop).repeat(schedule.batches["size"][first:stop])
        located = pipeline.locate(pipeline.chunks_of(epoch, schedule, slice(first, stop)))
        return [(ranges, uses[chunks]) for ranges, chunks in located]

    return locate


def parts_of(pipeline: Pipeline, schedule: Schedule, read_ahead: int) -> Parts:
    window = pipeline.config.shuffle_window
    return Parts(schedule.batches, read_ahead, window if isinstance(window, int) else None)


def run(
    pipeline: Pipeline,
    epoch: int,
    schedules: Iterable[Callable[[], Schedule]],
    resources: Resources,
) -> Iterator[tuple[Tensors, Report]]:
    """Each batch, with what it cost. With n threads, up to n + 1 are prepared ahead.

    Each of the `schedules` is made while the one before it is served.
    """
    planned = Ahead(schedules, "streamdata-plan")
    if not planned.has_more:
        return
    files, build = pipeline.reader.files, partial(_build, pipeline, epoch, resources)
    stretch, parts_held = _Stretch(pipeline, epoch, planned.take(), resources.read_ahead), 0
    waiting: deque[_Job] = deque()
    started: deque[tuple[_Job, Callable[[], _Built]]] = deque()
    counted = _counters(pipeline.remote_stores)
    # A file's first use is slow. Among many, parts begin with one batch, and double from there.
    has_many = len(files) > _MANY_FILES or any(file.is_source for file in files)
    is_cold = has_many and not isinstance(pipeline.config.shuffle_window, int)
    most_batches = 1 if is_cold else ANY_NUMBER

    builders: dict[int, int] = {}  # the thread that is at work on a job, by the job's id
    due = stretch.schedule, 0, 0  # the first batch that hasn't been built, and the id of its job

    def run_job(job: _Job) -> _Built:
        builders[id(job)] = threading.get_ident()
        try:
            return build(job.stretch.schedule, job.batches, job.held)
        finally:
            del builders[id(job)]

    def awaited() -> str:
        schedule, first, job = due
        chunks = pipeline.chunks_of(epoch, schedule, slice(first, first + 1))
        what = activity(builders.get(job, caller))
        return f"{what}. The batch begins with sample {chunks.sample_id(0)!r}, in epoch {epoch}"

    def start(job: _Job) -> tuple[_Job, Callable[[], _Built]]:
        work = partial(run_job, job)
        # Small batches hold the GIL throughout. A thread would hide nothing, and add hand-overs.
        if pipeline.joiner.is_light(job.stretch.sizes[job.batches]):
            return job, work
        return job, threads.submit(work).result

    def assemble_ahead() -> None:
        while waiting and len(started) <= resources.threads:
            started.append(start(waiting.popleft()))

    def fetch_a_part() -> None:
        first, held = stretch.fetched_to, list[Held]()
        if (is_busy := pipeline.disk.value.is_busy()) or pipeline.fetches:
            stop, spans = stretch.parts.located(first, stretch.locate, most_batches)
            held.append(
                Fetched(files, spans.where(files.remote), downloads, resources.buffers.bytes)
            )
            announce(files, spans.where(~files.remote) if is_busy else ByteSpans.none())
        else:
            stop = stretch.parts.estimated(first, stretch.bytes_before, most_batches)
        stretch.fetched_to, part = stop, slice(first, stop)
        for run in pipeline.joiner.runs(stretch.schedule.batches[part], stretch.sizes[part]):
            batches = slice(first + run.start, first + run.stop)
            waiting.append(_Job(stretch, batches, held, batches.stop == stop))
        assemble_ahead()

    def fetch_ahead(may_wait: bool) -> None:
        nonlocal stretch, parts_held
        while parts_held < min(stretch.parts.held, most_batches):
            if stretch.fetched_to == len(stretch.sizes):
                if not (planned.is_ready or (planned.has_more and may_wait and not started)):
                    return
                stretch = _Stretch(pipeline, epoch, planned.take(), resources.read_ahead)
            fetch_a_part()
            parts_held += 1

    def finish_next() -> _Built:
        nonlocal counted, due, parts_held
        job, result = started.popleft()
        due = job.stretch.schedule, job.batches.start, id(job)
        assemble_ahead()
        try:
            built = result()
        except StreamDataError:
            if job.batches.stop - job.batches.start == 1:
                raise
            # Take them one by one, so that the error comes at its own batch.
            for at in reversed(range(job.batches.start, job.batches.stop)):
                is_last = job.ends_part and at + 1 == job.batches.stop
                started.appendleft(
                    start(job._replace(batches=slice(at, at + 1), ends_part=is_last))
                )
            return deque()
        parts_held -= job.ends_part
        del job, result  # The part's memory can serve the next.
        if most_batches > 1:
            fetch_ahead(may_wait=False)
        if pipeline.remote_stores:
            counted, before = _counters(pipeline.remote_stores), counted
            built[0][1].update(counted - before)
        return built

    files.look_again()  # A file that has changed since the last pass is checked again.
    threads, downloads = ThreadPoolExecutor(resources.threads, "streamdata-assemble"), Downloads()
    try:
        caller = threading.get_ident()
        with Watch(awaited) as watch:
            fetch_ahead(may_wait=True)
            while started:
                built = finish_next()
                watch.pause()
                while built:  # We keep no reference, so its memory is free once the user's is.
                    yield built.popleft()
                watch.resume()
                most_batches = min(2 * most_batches, ANY_NUMBER)
                fetch_ahead(may_wait=True)
    finally:
        threads.shutdown(wait=False, cancel_futures=True)
        downloads.close()
        threads.shutdown()
        planned.close()


def _counters(stores: list[Store]) -> Counter[str]:
    return sum((Counter(store.counters()) for store in stores), Counter())


def _build(
    pipeline: Pipeline,
    epoch: int,
    resources: Resources,
    schedule: Schedule,
    batches: slice,
    held: list[Held],
) -> _Built:
    chunks, sizes = pipeline.chunks_of(epoch, schedule, batches), schedule.batches["size"][batches]
    # A worker sends whole allocations, so parts of one must lie in its own memory.
    allocate = resources.allocate if len(sizes) == 1 else resources.buffers
    source, report = pipeline.source(chunks, held, allocate), defaultdict[str, float](float)
    with naming_samples(chunks):
        batch = pipeline.assembler.begin(chunks, source, allocate, report)
        made = pipeline.assembler.make(batch, sizes.tolist(), resources.for_device)
    report.update(source.tally)
    firsts = sizes.cumsum() - sizes
    counts = np.add.reduceat([chunks.length, source.damaged], firsts, axis=1).T.tolist()
    built = _Built()
    for arrays, (frames, damaged) in zip(made, counts, strict=True):
        report.update(batches=1, frames=frames, damaged=damaged)
        built.append((resources.wrap(as_tensors(arrays)), report))
        report = defaultdict(float)
    return built
