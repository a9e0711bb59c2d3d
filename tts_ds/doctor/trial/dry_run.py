"""Runs a real update in separate processes, so that `doctor` survives if they crash or are killed."""

import dataclasses
import json
import signal
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from tts_ds.config.schema import Recipe
from tts_ds.distributed.launcher import run_ranks

ORDER_FILE = "order.json"
_LOG_LINES = 12


@dataclass(frozen=True)
class TrialOrder:
    """The instructions that the ranks of `doctor`'s trial run read from a file: the recipe and the batch's size."""

    recipe: dict[str, Any]
    given: dict[str, Any]
    micro_batch_audio: float
    micro_batches: int
    # The planned number of ranks. One rank's share of some real updates is timed, unless this is None.
    timed_ranks: int | None


@dataclass
class TrialOutcome:
    """The result of `doctor`'s trial run on one rank. It is saved at every stage, to show how far a dead rank came."""

    stage: str = "loading its libraries"
    backend: str = ""
    clips: int = 0
    seconds: float = 0.0
    loss: float | None = None
    peak_bytes: int = 0
    update_seconds: float | None = None
    # Whether whole updates were timed, and not a few of their micro-batches.
    timed_whole: bool = True
    damage: list[str] = field(default_factory=list)
    evaluation_refusal: str | None = None
    failure: str | None = None
    out_of_memory: bool = False


def outcome_file(folder: Path, rank: int) -> Path:
    return folder / f"rank-{rank}.json"


def log_file(folder: Path, rank: int) -> Path:
    return folder / f"rank-{rank}.log"


def dry_run(
    recipe: Recipe, ranks: int, folder: Path, micro_batch_audio: float, micro_batches: int, timed: int | None
) -> TrialOutcome:
    """Start the ranks of `doctor`'s trial run, and return their joint outcome.

    Their notes and logs go into `folder`.
    """
    order = TrialOrder(recipe.to_dict(), recipe.given.by_key(), micro_batch_audio, micro_batches, timed)
    (folder / ORDER_FILE).write_text(json.dumps(dataclasses.asdict(order)))
    # Under torchrun, the ranks would look for its agent's store.
    status = run_ranks(
        ["-m", "tts_ds.doctor.trial.dry_run_worker", str(folder)], ranks, {"TORCHELASTIC_USE_AGENT_STORE": ""}
    )
    if status in (128 + signal.SIGINT, 128 + signal.SIGTERM):
        raise KeyboardInterrupt
    files = [outcome_file(folder, rank) for rank in range(ranks)]
    outcomes = [TrialOutcome(**json.loads(file.read_bytes())) if file.exists() else TrialOutcome() for file in files]
    if not status:
        return dataclasses.replace(outcomes[0], peak_bytes=max(outcome.peak_bytes for outcome in outcomes))
    # When one rank dies, the others fail as well, and their messages would hide the cause.
    if status == 128 + signal.SIGKILL:
        silent = next((outcome for outcome in outcomes if not outcome.failure), outcomes[0])
        cause = "it was killed, as the kernel does when memory runs out"
        return dataclasses.replace(silent, failure=cause, out_of_memory=True)
    if failed := [outcome for outcome in outcomes if outcome.failure]:
        return next((outcome for outcome in failed if outcome.out_of_memory), failed[0])
    logs = [log_file(folder, rank) for rank in range(ranks)]
    lines = [line for log in logs if log.exists() for line in log.read_text(errors="replace").splitlines()]
    cause = f"It ended with status {status}. Run `tts-ds train` with train.stop_at=1 to see all that it says."
    return dataclasses.replace(outcomes[0], failure="\n".join([cause, *lines[-_LOG_LINES:]]))
