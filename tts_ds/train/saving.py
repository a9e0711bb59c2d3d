"""Writing a checkpoint: every rank adds its slices to a temporary folder, which is then renamed."""

import dataclasses
import json
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from safetensors import SafetensorError
from safetensors.torch import save_file
from torch import Tensor

from tts_ds import checkpoint, storage
from tts_ds.errors import ExplainedError
from tts_ds.train.learner import Learner


def save(learner: Learner, update: int, loop_state: dict[str, Any], monitor_tensors: dict[str, Tensor]) -> Path:
    world = learner.job.world
    final = learner.job.run.checkpoint(update)
    temporary = final.with_name(f".{final.name}.tmp")

    def begin() -> None:
        with _explained(final):
            for unfinished in final.parent.glob(".update-*.tmp"):
                shutil.rmtree(unfinished)
            temporary.mkdir(parents=True)

    def write() -> None:
        with _explained(final):
            _write_own_slices(learner, temporary)

    def finish() -> None:
        with _explained(final):
            _write_shared_files(learner, temporary, {"update": update, **loop_state})
            if monitor_tensors:
                _write_tensors(monitor_tensors, temporary / checkpoint.MONITOR_FILE)
            storage.publish(temporary, final)

    world.from_first(begin)
    world.together(write)
    world.from_first(finish)
    return final


@contextmanager
def _explained(path: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, SafetensorError) as error:
        raise ExplainedError(
            f"{path} cannot be written ({error}). Earlier checkpoints are whole. "
            "Make room in run.dir, which every node must share, and start the run again."
        ) from error


def _write_own_slices(learner: Learner, folder: Path) -> None:
    pieces = learner.state.owned
    tensors = {f"{kind}/{piece.name}": tensor for piece in pieces for kind, tensor in piece.tensors.items()}
    starts = json.dumps({piece.name: piece.start for piece in pieces})
    _write_tensors(tensors, folder / checkpoint.rank_file(learner.job.world.rank), {"starts": starts})


def _write_shared_files(learner: Learner, folder: Path, progress: dict[str, Any]) -> None:
    job = learner.job
    _write_tensors(checkpoint.persistent_buffers(learner.model), folder / checkpoint.BUFFERS_FILE)
    storage.write_atomically(folder / checkpoint.TOKENIZER_FILE, job.tokenizer.model)
    state = {
        "version": checkpoint.FORMAT_VERSION,
        **progress,
        "espeak": job.tokenizer.espeak_version(),
        "ranks": job.world.size,
        "recipe": job.recipe.to_dict(),
        "setup": dataclasses.asdict(job.setup),
        **job.data.state(progress["update"]),
        **learner.describe(),
    }
    storage.write_atomically(folder / checkpoint.STATE_FILE, json.dumps(state, indent=1))


def _write_tensors(tensors: dict[str, Tensor], path: Path, metadata: dict[str, str] | None = None) -> None:
    # Copies, because safetensors refuses views that share storage.
    save_file({name: tensor.to("cpu", copy=True).contiguous() for name, tensor in tensors.items()}, path, metadata)
    storage.sync(path)
