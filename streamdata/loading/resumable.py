"""What `Stream` and `Loader` have in common: an epoch to set, and a state to resume from."""

import warnings
from collections.abc import Mapping
from typing import Any

from torch.utils.data import get_worker_info

from streamdata.errors import ConfigError
from streamdata.integrations import accelerate, dataloader, lightning
from streamdata.loading.position import Position, Progress
from streamdata.planning import state as states
from streamdata.planning.arguments import arguments_in
from streamdata.planning.plan import PLAN_VERSION


class Resumable:
    _stream: Any
    _progress: Progress
    _course: Any

    def set_epoch(self, epoch: int, *, step: int = 0) -> None:
        """Choose where the next pass starts. It reaches workers that are already running.

        Args:
            epoch: A whole number from 0. Naming that of a loaded state keeps the saved step.
            step: How many of this rank's batches the next pass leaves out, without reading
                them. It fits only the ranks that counted them, and with a shuffle window only
                their number of workers. A state fits any.
        """
        stream = self._stream
        ranks, in_runs = stream._world_size, stream._pipeline.planner.sharder.in_runs
        accelerate.refuse_sharing(ranks)
        self._progress.ask(epoch, step)
        stream._post()
        if step and (in_runs or ranks > 1):
            warnings.warn(
                f"Step {step} is the right place only on as many ranks"
                f"{' and workers' if in_runs else ''} as counted it. On others, batches are lost "
                "or repeated. Resume with state_dict and load_state_dict, which fit any.",
                stacklevel=2,
            )

    def state_dict(self) -> dict[str, Any]:
        """A little JSON, the same on every rank, that counts the batches handed over so far.

        Raises:
            ConfigError: Batches are waiting in a later step, such as `shuffle`.
        """
        stream, course = self._stream, self._course
        # What has changed since the stream was made is a counter or a cache, not an argument.
        arguments = dict(arguments_in(stream.config).items() & stream._arguments.items())
        if (info := get_worker_info()) is not None:  # torchdata asks each worker.
            bookmark = stream._worker_state.bookmark
            worker = info.id, info.num_workers, stream._world_size, bookmark.turns
            return states.save(bookmark.start, stream._valid_for, arguments, worker=worker)
        place, number, steps, _, waiting_in = self._progress.current(course)
        if waiting_in is not None:
            problem = (
                f"Batches may be waiting in {waiting_in}, so a state can't tell which you have "
                "received. Save after a whole epoch, or use the config, or sd.Loader's map."
            )
            if not lightning.is_saving():
                raise ConfigError(problem)
            # The model's weights are worth more than the loader's place.
            warnings.warn(f"{problem} This checkpoint will repeat some.", stacklevel=2)
            steps = steps if course.chain.limit else course.chain.length(place.steps_taken)
        return states.save(place, stream._valid_for, arguments, counts=(number, steps))

    def load_state_dict(self, state: Mapping[str, Any], *, strict: bool | None = None) -> None:
        """Make the next pass go on from a saved state. Nothing before it is read again.

        Args:
            state: A Stream's or a Loader's `state_dict`, from any number of ranks and workers.
            strict: If false, a state of other packs or another config keeps its epoch and step,
                and a warning says what it can't keep. By default, the stream's `strict_resume`.

        Raises:
            ConfigError: It was saved for other samples or another config.
        """
        stream, info = self._stream, get_worker_info()
        if stream._strict_resume if strict is None else strict:
            saved = states.load(state, stream._valid_for, stream._arguments)
        else:
            saved = self._carried_over(states.parse(state))
        worker, workers, ranks, turns = saved.worker or (0, 0, 0, 0)
        here = info and (info.id, info.num_workers, stream._world_size)
        if saved.worker and here != (worker, workers, ranks):
            raise ConfigError(
                f"This state is that of worker {worker} of {workers}, on {ranks} ranks. Resume "
                "with as many workers and ranks, or from the stream's own state_dict()."
            )
        if info is not None:
            stream._worker_state.bookmark.resume(saved.place, turns)
            return
        counts = saved.counts or (saved.epoch, saved.place.steps_taken)
        position, asked = Position(saved.place, *counts), self._progress.asked_for()
        self._progress.load(position)
        # torchdata loads only as a pass begins, when that pass's epoch may be set already.
        if asked and dataloader.torchdata_asks() and self._course.is_complete(position):
            self._progress.ask(*max(asked, (saved.epoch, 0)))
        stream._post()

    def _carried_over(self, saved: states.SavedState) -> states.SavedState:
        """The same step of the same epoch, in this stream's plan."""
        stream = self._stream
        changes = [one.what for one in states.changes(saved, stream._valid_for, stream._arguments)]
        if not changes:
            return saved
        saved.plan, saved.version, step = PLAN_VERSION, states.VERSION, saved.place.steps_taken
        kept = f"It goes on at step {step:,} of epoch {saved.epoch}"
        if step:
            kept += (
                ", but can't keep which samples that epoch has served: the rest of it may repeat "
                "some and miss others"
            )
        if step and step >= stream._epoch_length(saved.place):
            kept = f"Epoch {saved.epoch} has no steps beyond its {step:,}, so the next one begins"
        elif stream.config.lanes and saved.legs:
            # No reader of lanes counts two workers, so the rest is dealt anew, as for other ranks.
            saved.legs[-1] = saved.legs[-1][0], 2, saved.legs[-1][2]
            kept += ", and every lane is reset"
        if saved.config.get("stats") != stream._valid_for["config"].get("stats"):
            kept += ". The statistics differ from those that the model has been trained with"
        warnings.warn(f"The loader state was saved {', and '.join(changes)}. {kept}.", stacklevel=3)
        return saved

    def _rejoin(self, trained: int, failed: bool) -> int:
        return self._progress.rejoin(self._course, trained, failed)
