"""Speaks the monitor's samples in a training job, each language on its own rank, within a share of the run's time."""

import time
from collections.abc import Callable
from contextlib import ExitStack
from functools import cached_property, partial
from itertools import groupby
from pathlib import Path
from typing import TypeVar

import torch

from tts_ds.batch import language_id
from tts_ds.clip import Clip
from tts_ds.config.schema import Recipe
from tts_ds.contract import Alignment, Collate, Family
from tts_ds.distributed.launcher import GIVE_UP
from tts_ds.distributed.time_limit import time_limit
from tts_ds.distributed.world import World
from tts_ds.monitor import sample_folder, samples
from tts_ds.monitor.results import SpeechResult
from tts_ds.monitor.schedule import SampleBudget
from tts_ds.monitor.speech import Traits, compared
from tts_ds.monitor.verdict import has_faded
from tts_ds.runs.folder import RunFolder
from tts_ds.train.callbacks.validation import ValidationClips
from tts_ds.train.plain_copy import EvaluationError
from tts_ds.train.train_module import TrainModule
from tts_ds.utils.files import replacing_folder

T = TypeVar("T")

# A model that speaks step by step is cut short here. Each second of speech can keep every rank waiting for three.
LONGEST_SECONDS = 8.0
# The limit is lower under ZeRO-3, where each step also gathers every block.
_STREAMED_SECONDS = 2.0


class TextSamples:
    """The monitor's speech samples in training, which are written to RUN/samples and compared with their recordings."""

    def __init__(
        self,
        recipe: Recipe,
        world: World,
        run: RunFolder,
        clips: ValidationClips,
        collate: Collate,
        reference_alignment: Callable[[list[Clip]], Alignment],
    ) -> None:
        """Prepare to speak. The first rank calls `reference_alignment` for a model that has no aligner of its own."""
        self._recipe, self._world, self._run = recipe, world, run
        self._validation_clips, self._collate, self._reference_alignment = clips, collate, reference_alignment
        self._budget = SampleBudget(started=time.monotonic())
        self._had_faded = False

    def speak(self, module: TrainModule, update: int, is_last: bool, is_suspect: bool) -> SpeechResult | None:
        """Write the monitor's speech samples, and compare them with their recordings.

        Return None if skipped or failed.
        """
        started = time.monotonic()
        # A verdict of faded speech needs samples at probes in a row, and would be withdrawn at one that had none.
        is_needed = is_last or (is_suspect and self._had_faded)
        if not (is_needed or self._world.run_on_rank0(lambda: self._budget.has_room(started))):
            return None
        max_seconds = _STREAMED_SECONDS if module.copy.streams else LONGEST_SECONDS
        try:
            with module.plain_model("ema", only_to_run=True) as model:
                result = self._write(model, update, max_seconds)
        except EvaluationError:
            return None
        finally:
            self._budget.spent += time.monotonic() - started
        self._had_faded = has_faded(result)
        return result

    @cached_property
    def _clips(self) -> list[Clip]:
        return self._validation_clips.middling(self._recipe.monitor.samples)

    def _write(self, model: Family, update: int, max_seconds: float) -> SpeechResult:
        world = self._world
        traits: list[tuple[Traits, Traits]] = []
        # The first rank makes the folder, all fill it, and the first rank gives it its name.
        with ExitStack() as staging:
            begun = self._gathered(lambda: self._begin(staging, model, update) if world.is_main else None)[0]
            assert begun is not None
            folder, batches = begun
            # The ranks meet after each round, which tells the watchdog of progress, and lets a signal cut in.
            for first in range(0, len(batches), world.size):
                if any(world.gather(GIVE_UP.is_set())):
                    raise EvaluationError
                local = batches[first + world.rank] if first + world.rank < len(batches) else []
                for found in self._gathered(partial(self._speak_batch, model, folder, local, max_seconds)):
                    traits += found
            self._gathered(staging.close)
        return compared([sample for sample, _ in traits], [recording for _, recording in traits])

    @torch.no_grad()
    def _begin(self, staging: ExitStack, model: Family, update: int) -> tuple[Path, list[list[int]]]:
        """Create the samples' folder, and return it with the clips' numbers in batches of one language each."""
        clips = self._clips
        folder = staging.enter_context(replacing_folder(sample_folder.folder_of(self._run, update)))
        batch = self._collate(clips)
        samples.describe(folder, batch, model.align(batch) or self._reference_alignment(clips))
        languages = [language_id(clip.language, model.setup.languages) for clip in clips]
        return folder, [list(numbers) for _, numbers in groupby(range(len(clips)), languages.__getitem__)]

    def _speak_batch(
        self, model: Family, folder: Path, numbers: list[int], max_seconds: float
    ) -> list[tuple[Traits, Traits]]:
        if not numbers:
            return []
        # A network file system may not show this node the first rank's new folder yet.
        folder.mkdir(parents=True, exist_ok=True)
        batch = self._collate([self._clips[number] for number in numbers])
        with time_limit(self._recipe.cluster, self._world):
            return samples.speak(folder, numbers, model, batch, max_seconds)

    def _gathered(self, work: Callable[[], T]) -> list[T]:
        if (results := self._world.try_on_all("Speaking samples", work)) is None:
            raise EvaluationError
        return results
