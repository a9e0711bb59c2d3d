"""Runs one rank of `doctor`'s trial run, with the trainer's own engines and updates. Nothing is logged or saved."""

import dataclasses
import json
import math
import os
import sys
import time
import traceback
from collections.abc import Callable
from contextlib import closing, suppress
from pathlib import Path

import torch

from tts_ds import config
from tts_ds.batch import Clip
from tts_ds.config.schema import Given, Recipe
from tts_ds.data.loading.loader import LocalBatch
from tts_ds.distributed.launcher import exit_after
from tts_ds.distributed.rendezvous import join_world
from tts_ds.distributed.world import World
from tts_ds.doctor.estimate.workload import first_update, longest_batch, stand_in
from tts_ds.doctor.trial.dry_run import ORDER_FILE, TrialOrder, TrialOutcome, log_file, outcome_file
from tts_ds.errors import ExplainedError
from tts_ds.runs.code_guard import trust_given_code
from tts_ds.train.engine.internals import import_deepspeed
from tts_ds.train.plain_copy import EvaluationError
from tts_ds.train.start.build import build_context
from tts_ds.train.start.evaluation import plan_evaluation
from tts_ds.train.step import TrainStep
from tts_ds.train.train_module import TrainModule
from tts_ds.utils.files import write_atomically

# Timing stops after this many updates or this many seconds, whichever comes first.
_TIMED_UPDATES, _TIMED_SECONDS = 16, 10.0
_TIMED_MICRO_BATCHES = 4
# A run in fp16 skips its first updates, while the loss scale comes down from 2^16.
_FP16_ATTEMPTS = 20


class _DryRun:
    """The stages of `doctor`'s trial run on one rank. It calls `reach` with the name of each stage as that begins."""

    def __init__(self, order: TrialOrder, outcome: TrialOutcome, reach: Callable[[str], None]) -> None:
        self._order, self._outcome, self._reach = order, outcome, reach

    def run(self, recipe: Recipe, world: World) -> None:
        outcome = self._outcome
        if (total := world.sum_(torch.ones(1, device=world.device)).item()) != world.size:
            raise ExplainedError(f"{world.size} ones add up to {total:g} over {world.backend}. Try NCCL_P2P_DISABLE=1.")
        outcome.backend = world.backend
        self._reach("loading DeepSpeed")
        import_deepspeed(world)
        self._reach("opening the job")
        self._context = context = build_context(recipe, world)
        try:
            # Held to the end, as a run holds its recogniser and vocoder.
            sources = context.data.sampler.sources
            self._evaluation = plan_evaluation(context.recipe, context.start, context.setup, sources, world)
        except ExplainedError as error:
            outcome.evaluation_refusal = str(error)
        self._reach("building the model")
        with closing(context.train_module(context.resumed)) as module:
            self._reach("updating on the longest batch")
            self._update_on_longest(module)
            if self._order.timed_ranks:
                self._reach("timing updates")
                self._time_updates(module, self._order.timed_ranks)
            if recipe.monitor.enabled or recipe.train.held_out_every:
                self._reach("copying the model for evaluation")
                with suppress(EvaluationError), module.plain_model("ema", only_to_run=True):
                    pass
        outcome.peak_bytes = _peak_bytes(world.device)

    def _update_on_longest(self, module: TrainModule) -> None:
        """Make one update on the corpus's longest clips, which need the most memory."""
        context, outcome = self._context, self._outcome
        sampled = longest_batch(context.loader.sampler.sources, self._order.micro_batch_audio)
        found = context.loader.reader.read(sampled)
        outcome.damage = list(dict.fromkeys(str(clip) for clip in found if not isinstance(clip, Clip)))
        clips = [
            clip if isinstance(clip, Clip) else stand_in(context, sampled, index) for index, clip in enumerate(found)
        ]
        outcome.clips, outcome.seconds = len(clips), int(sampled.milliseconds.sum()) / 1000
        batch = LocalBatch(first_update(context), [clips] * self._order.micro_batches, len(clips), outcome.seconds)
        for _ in range(_FP16_ATTEMPTS if context.precision == "fp16" else 1):
            if not (line := TrainStep(module, batch).run()).get("skipped"):
                outcome.loss = line["loss"]
                return
        named = ", ".join(line["non_finite_clips"][:5])
        fix = f"Listen to {named}, or try" if named else "Try"
        raise ExplainedError(f"The loss or its gradient is not finite. {fix} train.precision=fp32.")

    def _time_updates(self, module: TrainModule, ranks: int) -> None:
        """Time this rank's share of the next real updates, as if the job had `ranks` ranks."""
        context, world = self._context, module.world
        loader = dataclasses.replace(context.loader, rank=world.rank % ranks, ranks=ranks)
        spent, times = 0.0, []
        for number in range(first_update(context), module.updates.stop)[:_TIMED_UPDATES]:
            batch = loader.batch(number)
            self._outcome.damage += map(str, batch.damaged)
            if world.totals([bool(batch.damaged or batch.outage)])[0]:
                continue
            kept = batch.micro_batches[:: math.ceil(len(batch.micro_batches) / _TIMED_MICRO_BATCHES)]
            self._outcome.timed_whole &= len(kept) == len(batch.micro_batches)
            started = time.monotonic()
            TrainStep(module, dataclasses.replace(batch, micro_batches=kept)).run()
            seconds = max(world.gather(time.monotonic() - started))
            times.append(seconds * len(batch.micro_batches) / len(kept))
            if (spent := spent + seconds) > _TIMED_SECONDS:
                break
        # The median leaves out an update that compiled for a new shape.
        self._outcome.update_seconds = sorted(times)[(len(times) - 1) // 2] if times else None


def _peak_bytes(device: torch.device) -> int:
    """Return the most memory that this process has used, on its GPU or else on the host."""
    if device.type == "cuda":
        return torch.cuda.max_memory_allocated(device)
    # `getrusage` would start from the peak of the process that started this one.
    status = dict(line.split(":", 1) for line in Path("/proc/self/status").read_text().splitlines())
    return int(status["VmHWM"].split()[0]) * 1024


def _note_failure(outcome: TrialOutcome, error: Exception) -> None:
    """Write the cause of an exception into the outcome of `doctor`'s trial run, and whether it was a lack of memory."""
    words = str(error).strip()
    outcome.out_of_memory = isinstance(error, MemoryError | torch.OutOfMemoryError) or any(
        phrase in words.lower() for phrase in ("out of memory", "can't allocate memory")
    )
    if outcome.out_of_memory:
        outcome.failure = "an allocation failed"
    elif isinstance(error, ExplainedError):
        outcome.failure = words
    else:
        frame = traceback.extract_tb(error.__traceback__)[-1]
        fix = "Fix what it names; `tts-ds train` with train.stop_at=1 shows the whole traceback."
        outcome.failure = f"{type(error).__name__} at {frame.filename}:{frame.lineno}: {words}\n{fix}"


def main(folder: Path) -> int:
    rank, outcome = int(os.environ["RANK"]), TrialOutcome()
    # DeepSpeed logs to stdout, which must hold only the report.
    with log_file(folder, rank).open("w") as log:
        for stream in (sys.stdout, sys.stderr):
            os.dup2(log.fileno(), stream.fileno())
    # If memory runs out, the kernel should kill this process, and no other of a shared machine.
    with suppress(OSError):
        Path("/proc/self/oom_score_adj").write_text("1000")

    def reach(stage: str) -> None:
        outcome.stage = stage
        write_atomically(outcome_file(folder, rank), json.dumps(dataclasses.asdict(outcome)))

    try:
        order = TrialOrder(**json.loads((folder / ORDER_FILE).read_bytes()))
        recipe = dataclasses.replace(config.parse(Recipe, order.recipe), given=Given(typed=order.given))
        trust_given_code(order.given)
        reach("joining its ranks")
        with join_world(recipe.cluster) as world:
            _DryRun(order, outcome, reach).run(recipe, world)
    except Exception as error:
        _note_failure(outcome, error)
    except KeyboardInterrupt:
        return 130
    reach(outcome.stage)
    return int(bool(outcome.failure))


if __name__ == "__main__":
    exit_after(lambda: main(Path(sys.argv[1])))
