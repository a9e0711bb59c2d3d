"""Reads checkpoints, whose format is the same for every ZeRO stage and number of ranks.

    update-00001000/
      state.json               format version, update, recipe, data position and more; see state.py
      SHA256SUMS               the checksum of every other file, as `sha256sum -c` reads it
      tokenizer.model          the tokenizer, as text/tokenizer.py stores it
      buffers.safetensors      the model's buffers, by name
      monitor.safetensors      the monitor's own aligner, if it has trained one
      rank-00000.safetensors   KIND/NAME: a flat float32 slice of a parameter, for each of KINDS

Each rank's file holds the slices that it owned, and its metadata says where in the flattened parameter each
starts. A reader asks for any range, and gets it from whichever files hold it. Frozen parameters have no moments,
and a run without an EMA has no `ema`.

`slices` in state.json indexes the slices (see slices.py), so that no other file is opened. Where a checkpoint has no
index, the same one is made from the files' headers.
"""

import hashlib
import json
import math
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any, Self

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import load_file
from torch import Tensor, nn

from tts_ds import config
from tts_ds.config.schema import Recipe
from tts_ds.errors import UserError, check_version
from tts_ds.frozen import expect_digests
from tts_ds.runs import slices
from tts_ds.runs.code_guard import check_stored_code, classes_of_model
from tts_ds.runs.folder import STATE_FILE, TOKENIZER_FILE, RunFolder
from tts_ds.runs.migrations import migrated_state
from tts_ds.utils import documents
from tts_ds.utils.console import log
from tts_ds.utils.state_dict import ShapeMismatchError, check_shapes

FORMAT_VERSION = 3
KINDS = ("weights", "ema", "exp_avg", "exp_avg_sq")
BUFFERS_FILE = "buffers.safetensors"
MONITOR_FILE = "monitor.safetensors"
CHECKSUMS_FILE = "SHA256SUMS"
# What has been read of a mapped file counts as the process's memory, so the files are let go after this much.
_MAPPED_ELEMENTS = 16_000_000


def rank_file(rank: int) -> str:
    """Return the name of the checkpoint file that holds one rank's slices."""
    return f"rank-{rank:05d}.safetensors"


def persistent_buffers(model: nn.Module) -> dict[str, Tensor]:
    """Return the model's buffers that belong in a checkpoint, by name."""
    saved_names = model.state_dict().keys()
    return {name: buffer for name, buffer in model.named_buffers() if name in saved_names}


class DamagedCheckpointError(UserError):
    """The error for a checkpoint whose files are missing, cut short or altered."""

    def __init__(self, path: Path, cause: object) -> None:
        super().__init__(f"The checkpoint {path} is damaged ({cause}). Restore it, or use an earlier one.")


def checksum_line(path: Path) -> str:
    """Hash a file, and return its line for SHA256SUMS."""
    with path.open("rb") as file:
        return f"{hashlib.file_digest(file, 'sha256').hexdigest()}  {path.name}\n"


def fault_in(path: Path, rank: int = 0, ranks: int = 1, weights: bool = True) -> str | None:
    """Verify this rank's share of a checkpoint's files, and return what is wrong with them, if anything.

    Without `weights`, the ranks' files, which are nearly all of its size, are not read.
    """
    try:
        lines = (path / CHECKSUMS_FILE).read_text(encoding="ascii").splitlines(keepends=True)
        # The state is listed last, so a list that was cut short is seen.
        if not (lines and lines[-1].endswith(f"  {STATE_FILE}\n")):
            return f"{CHECKSUMS_FILE} is cut short"
        for line in lines[rank::ranks]:
            name = Path(line.strip().partition("  ")[2]).name
            if name.startswith("rank-") and not weights:
                continue
            if checksum_line(path / name) != line:
                return f"{name} does not match its checksum"
    except (FileNotFoundError, IsADirectoryError, ValueError) as error:
        return str(error)
    except OSError as error:
        # Not damage: falling back would throw away good work.
        raise UserError(f"{path} cannot be read ({error}). Check its storage and permissions.") from error
    return None


def newest_whole(saved: Sequence[Path], fault: Callable[[Path], str | None], warn: Callable[[str], None]) -> Path:
    """Return the newest of these checkpoints in which `fault` finds nothing wrong, and warn of those passed over."""
    for path in reversed(saved[1:]):
        if not (cause := fault(path)):
            return path
        warn(f"THE CHECKPOINT {path} IS DAMAGED ({cause}). Falling back to the one before it.")
    if cause := fault(saved[0]):
        raise DamagedCheckpointError(saved[0], cause)
    return saved[0]


class Checkpoint:
    """A saved checkpoint. Its state is read at once, and its weights only as they are asked for."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._files: dict[int, Any] = {}
        self._mapped_elements = 0
        try:
            stored = documents.read_json(path / STATE_FILE)
            check_version(path, stored["version"], FORMAT_VERSION)
            self.state = migrated_state(stored)
            self.update, self.setup, self.index = self.state["update"], self.state["setup"], self.state["slices"]
            self.recipe = config.parse(Recipe, self.state["recipe"])
            self.tokenizer = (path / TOKENIZER_FILE).read_bytes()
            classes = classes_of_model(self.state)
        except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
            raise DamagedCheckpointError(path, repr(error)) from error
        check_stored_code(classes, path)

    @classmethod
    def find(cls, path: str | Path, weights: bool = True) -> Self:
        """Open the checkpoint in this folder, or the newest whole one of this run.

        A caller that reads no `weights` is spared the time that it takes to verify them.
        """
        run = RunFolder(path)
        saved = [run.path] if (run.path / STATE_FILE).is_file() else run.saved()
        if not saved:
            problem = "holds no checkpoint" if run.path.exists() else "does not exist"
            raise UserError(f"{run.path} {problem}. Give the run.dir of a run that has saved at least once.")
        return cls(newest_whole(saved, partial(fault_in, weights=weights), log.warning))

    def callback_state(self, name: str) -> Any:
        """Return the state that the callback of this name saved, or None."""
        return self.state.get(name)

    def read(self, kind: str, name: str, start: int = 0, stop: int | None = None) -> Tensor:
        """Read a range of one flattened parameter, or all of it. `kind` picks the weights, their EMA or a moment."""
        stop = math.prod(self.state["parameters"][name]) if stop is None else stop
        kind = "weights" if kind == "ema" and not self.state["has_ema"] else kind
        values = torch.empty(stop - start)
        found = 0
        if self._mapped_elements > _MAPPED_ELEMENTS:
            self.release()
        for rank, first, size in slices.overlapping(self._spans(name), start, stop):
            low, high = max(start, first), min(stop, first + size)
            try:
                stored = self._file(rank).get_slice(f"{kind}/{name}")
                values[low - start : high - start] = stored[low - first : high - first]
            except SafetensorError:
                break
            found += high - low
        self._mapped_elements += found
        if found != len(values):
            raise DamagedCheckpointError(self.path, f"{kind}/{name} is incomplete")
        return values

    def read_share(self, kind: str, name: str, reader: int, readers: int) -> dict[int, Tensor]:
        """Read one reader's share of a flattened parameter, as ranges keyed by where they start.

        Between them, the readers get every element once.
        """
        spans = self._spans(name)
        if sum(count * size for _, count, _, size in spans) != math.prod(self.state["parameters"][name]):
            raise DamagedCheckpointError(self.path, f"{kind}/{name} is incomplete")
        ranges = slices.share_of(spans, self.state["ranks"], reader, readers)
        return {start: self.read(kind, name, start, stop) for start, stop in ranges}

    def slices_in(self, rank: int) -> slices.FileSlices:
        """Return the start and size of each parameter's slice in one rank's file, from that file's header."""
        file = self._file(rank)
        try:
            starts = json.loads(file.metadata()["starts"])
            return {name: (start, file.get_slice(f"weights/{name}").get_shape()[0]) for name, start in starts.items()}
        except (SafetensorError, KeyError, ValueError, TypeError) as error:
            raise DamagedCheckpointError(self.path, f"{rank_file(rank)}: {error}") from error

    def tensors(self, file: str) -> dict[str, Tensor]:
        """Load every tensor of one of the checkpoint's safetensors files."""
        try:
            return load_file(self.path / file)
        except (OSError, SafetensorError) as error:
            raise DamagedCheckpointError(self.path, f"{file}: {error}") from error

    def load_into(self, model: nn.Module, ema: bool = True) -> None:
        """Set every parameter and buffer of an unwrapped model, or raise an error that lists what does not fit."""
        self.load_buffers_into(model)
        with torch.no_grad():
            for name, parameter in model.named_parameters():
                parameter.copy_(self.read("ema" if ema else "weights", name).view(parameter.shape))

    def load_buffers_into(self, model: nn.Module) -> None:
        """Set the model's buffers, after checking that its buffers and parameters all have the saved shapes."""
        saved_buffers = self.tensors(BUFFERS_FILE)
        parameters, buffers = dict(model.named_parameters()), persistent_buffers(model)
        try:
            saved = self.state["parameters"] | {name: tensor.shape for name, tensor in saved_buffers.items()}
            check_shapes(saved, {name: tensor.shape for name, tensor in (parameters | buffers).items()})
        except ShapeMismatchError as error:
            raise UserError(f"In {self.path}, {error}. Use the recipe that it was trained with.") from error
        expect_digests(model, self.state["frozen"])
        with torch.no_grad():
            for name, buffer in buffers.items():
                buffer.copy_(saved_buffers[name])

    def release(self) -> None:
        """Unmap the checkpoint's files, so that they can be deleted. They are opened again if needed."""
        self._files.clear()
        self._mapped_elements = 0

    def _file(self, rank: int) -> Any:
        if rank not in self._files:
            try:
                self._files[rank] = safe_open(self.path / rank_file(rank), framework="pt")
            except (OSError, SafetensorError) as error:
                raise DamagedCheckpointError(self.path, f"{rank_file(rank)}: {error}") from error
        return self._files[rank]

    def _spans(self, name: str) -> Sequence[slices.Span]:
        if self.index is None:
            self.index = slices.index_of(map(self.slices_in, range(self.state["ranks"])))
        return self.index.get(name, [])
