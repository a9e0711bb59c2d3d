"""Writes checkpoints in the background.

Training waits only while each rank copies its slices to the host's memory. Slices that are on the host already are
copied only if there is room. Otherwise training waits until the file system has taken them.

A thread on each rank writes the slices to a temporary folder, syncs them, and leaves their checksum beside them. The
first rank's thread waits for all the checksums, adds the shared files, and renames the folder. The threads never use
the process group, because training goes on using it.
"""

import json
import shutil
import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import safetensors.numpy
import torch
from safetensors import SafetensorError
from safetensors.torch import save_file
from torch import Tensor

from tts_ds.config.schema import CheckpointConfig
from tts_ds.contract import Phase
from tts_ds.distributed import launch_notes
from tts_ds.distributed.env import ranks_on_this_node
from tts_ds.distributed.world import World
from tts_ds.errors import ExplainedError
from tts_ds.runs import checkpoint, slices
from tts_ds.runs.folder import RunFolder
from tts_ds.train.train_module import TrainModule
from tts_ds.utils import files, host_memory

Files = dict[str, dict[str, Tensor]]

# Slices that are on the host already are copied only if the copy takes less than this share of the spare memory.
SPARE_MEMORY_SHARE = 0.5
# After a crash, a save that is under way gets this long to finish.
_LAST_CHANCE_SECONDS = 20


class Kept(NamedTuple):
    """The updates whose checkpoints are not pruned, and the one among them that RUN/best links to."""

    best: int | None
    updates: frozenset[int]


class Saver:
    """The writer of a run's checkpoints on one rank. It writes one at a time, and prunes the old ones."""

    def __init__(self, run: RunFolder, world: World, settings: CheckpointConfig, tokenizer: bytes) -> None:
        self._run, self._world, self._settings, self._tokenizer = run, world, settings, tokenizer
        self._thread = ThreadPoolExecutor(1, thread_name_prefix="save")
        self._writing: Future[None] | None = None
        self._publishing: Future[None] | None = None
        self._abandoned = threading.Event()
        # A phase's pieces stay where they are, so the ranks tell each other once.
        self._indexed: Phase | None = None
        self._index: dict[str, list[list[int]]] = {}
        # The host's copies are reused from one save to the next, as new pages cost many times more than the copying.
        self._copies: dict[str, Tensor] = {}
        # The update of the newest checkpoint, which may still be on its way to the disk.
        self.update = 0
        # The update of the newest checkpoint that is whole. Only the first rank knows it.
        self.published = 0

    def start(
        self, module: TrainModule, update: int, state: dict[str, Any], extra: Files, kept: Kept, is_progress: bool
    ) -> None:
        """Take a snapshot of the model, and start writing it in the background. Every rank calls this."""
        self.finish()
        world, self.update = self._world, update
        world.run_on_rank0(lambda: self._explained(self._make_folder))
        shards = module.state.owned
        if self._indexed != module.phase:
            held = world.gather({shard.name: (shard.start, shard.stop - shard.start) for shard in shards})
            self._indexed, self._index = module.phase, slices.index_of(held) if world.is_main else {}
        local, is_live = self._snapshot(module)
        starts = json.dumps({shard.name: shard.start for shard in shards})
        handed_over = self._thread.submit(self._explained, lambda: self._write_slices(local, starts))
        self._writing = self._thread.submit(self._explained, lambda: self._seal_slices(handed_over))
        if world.is_main:
            shared = {checkpoint.BUFFERS_FILE: _on_host(checkpoint.persistent_buffers(module.model))}
            shared |= {name: _on_host(tensors) for name, tensors in extra.items() if tensors}
            described = json.dumps(state | module.describe() | {"slices": self._index}, indent=1)
            publish = partial(self._publish, shared, described, kept, is_progress)
            self._publishing = self._thread.submit(self._explained, publish)
        if is_live:
            wait([handed_over])

    def has_failed(self) -> bool:
        """Return whether this rank's part of the newest save has ended in an error."""
        return any(work and work.done() and work.exception() for work in (self._writing, self._publishing))

    def finish(self) -> None:
        """Wait until the newest checkpoint is whole. Every rank calls this, and all raise if it failed on any."""
        if not self._writing:
            return
        world = self._world
        try:
            world.run_on_all(self._writing.result)
            world.run_on_all(lambda: self._publishing and self._publishing.result())
        except ExplainedError:
            self._abandoned.set()
            if self._publishing:
                wait([self._publishing])
                shutil.rmtree(self._temporary, ignore_errors=True)
            raise
        finally:
            self._writing = self._publishing = None

    def end_phase(self) -> None:
        """Finish the newest save and free its host buffers, as the next training phase needs others.

        Every rank calls it.
        """
        self.finish()
        self._copies.clear()

    def close(self) -> None:
        """Give a save that is under way a last chance to finish, and stop the writing thread."""
        wait([work for work in (self._writing, self._publishing) if work], _LAST_CHANCE_SECONDS)
        self._abandoned.set()
        self._thread.shutdown(wait=False)

    def newest(self) -> checkpoint.Checkpoint:
        """Open the checkpoint that `finish` has waited for. Another node may have to wait for it to appear."""
        files.appears(self.path, files.SHARING_SECONDS)
        return checkpoint.Checkpoint(self.path)

    @property
    def path(self) -> Path:
        return self._run.checkpoint(self.update)

    @property
    def _temporary(self) -> Path:
        return self.path.with_name(f".{self.path.name}.tmp")

    def _snapshot(self, module: TrainModule) -> tuple[dict[str, Tensor], bool]:
        """Return this rank's share of the training state in host memory, and whether it is live tensors or copies."""
        shards = module.state.owned
        local = {f"{kind}/{shard.name}": tensor for shard in shards for kind, tensor in shard.tensors.items()}
        # Frozen pieces are on the host too, but they do not change.
        trained = [f"{kind}/{shard.name}" for shard in shards if "exp_avg" in shard.tensors for kind in shard.tensors]
        on_host = sum(local[key].nbytes for key in trained if local[key].is_cpu and key not in self._copies)
        is_live = on_host > 0 and on_host > SPARE_MEMORY_SHARE * host_memory.spare_bytes(ranks_on_this_node())
        if not is_live:
            for key in trained:
                if key not in self._copies:
                    self._copies[key] = torch.empty(local[key].shape, dtype=local[key].dtype)
                local[key] = self._copies[key].copy_(local[key])
        return {key: tensor.cpu() for key, tensor in local.items()}, is_live

    def _explained(self, write: Callable[[], None]) -> None:
        """Run a write, and turn a failure of the disk into an error that tells the user what to do."""
        try:
            write()
        except (OSError, SafetensorError) as error:
            raise ExplainedError(
                f"{self.path} cannot be written ({error}). Earlier checkpoints are whole. "
                "Make room in run.dir, and start the run again."
            ) from error

    def _make_folder(self) -> None:
        for unfinished in self.path.parent.glob(".update-*.tmp"):
            shutil.rmtree(unfinished, ignore_errors=unfinished != self._temporary)
        self._temporary.mkdir(parents=True)

    def _checksum_of_rank(self, rank: int) -> Path:
        return self._temporary / f"{checkpoint.rank_file(rank)}.sha256"

    def _write_slices(self, tensors: dict[str, Tensor], starts: str) -> None:
        path = self._temporary / checkpoint.rank_file(self._world.rank)
        files.appears(self._temporary, files.SHARING_SECONDS)
        # Through NumPy, as a frozen piece's weights and EMA are one tensor, which the torch writer refuses.
        safetensors.numpy.save_file({key: tensor.numpy() for key, tensor in tensors.items()}, path, {"starts": starts})

    def _seal_slices(self, written: Future[None]) -> None:
        """Sync this rank's file to the disk, and leave its checksum for the first rank to find."""
        written.result()
        path = self._temporary / checkpoint.rank_file(self._world.rank)
        files.sync(path)
        # The rename is this rank's last touch of the folder, which may be published the moment after.
        note = self._checksum_of_rank(self._world.rank)
        note.with_suffix(".tmp").write_text(checkpoint.checksum_line(path))
        note.with_suffix(".tmp").rename(note)

    def _publish(self, shared: Files, described: str, kept: Kept, is_progress: bool) -> None:
        """Wait for every rank's file, add the shared files, give the folder its final name, and prune."""
        folder, notes = self._temporary, [self._checksum_of_rank(rank) for rank in range(self._world.size)]
        for note in notes:
            while not files.appears(note, 0.2):
                if self._abandoned.is_set():
                    return
        for name, tensors in shared.items():
            _write_tensors(tensors, folder / name)
        files.write_atomically(folder / checkpoint.TOKENIZER_FILE, self._tokenizer)
        files.write_atomically(folder / checkpoint.STATE_FILE, described)
        names = [*shared, checkpoint.TOKENIZER_FILE, checkpoint.STATE_FILE]
        lines = [note.read_text() for note in notes] + [checkpoint.checksum_line(folder / name) for name in names]
        files.write_atomically(folder / checkpoint.CHECKSUMS_FILE, "".join(lines))
        for note in notes:
            note.unlink()
        files.publish(folder, self.path)
        self._run.has_saved.touch()
        if is_progress:
            launch_notes.note_progress(self.update)
            self.published = self.update
        self._run.link_best(kept.best)
        self._prune(kept)

    def _prune(self, kept: Kept) -> None:
        """Delete the checkpoints that are not among the newest, a milestone, or protected."""
        run, settings = self._run, self._settings
        for path in run.saved()[: -settings.keep]:
            update = run.update_of(path)
            is_milestone = settings.milestone_every and update % settings.milestone_every == 0
            if not (is_milestone or update in kept.updates):
                # Renamed first, so that half of it is never taken for a checkpoint.
                shutil.rmtree(path.rename(path.with_name(f".{path.name}.tmp")), ignore_errors=True)


def _on_host(tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    return {name: tensor.to("cpu", copy=True).contiguous() for name, tensor in tensors.items()}


def _write_tensors(tensors: dict[str, Tensor], path: Path) -> None:
    save_file(tensors, path)
    files.sync(path)
