"""Finds the checkpoint that `run.branch_from` continues, and checks the new run's folder. It needs no torch."""

import shutil
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from tts_ds.errors import UserError
from tts_ds.runs import jsonl
from tts_ds.runs.folder import STATE_FILE, RunFolder
from tts_ds.utils import documents, files


@dataclass(frozen=True)
class Parent:
    """The checkpoint that a run branched from, as run.json and state.json record it. Its paths are absolute."""

    checkpoint: str
    update: int
    # The value of run.branch_from, which may be a link or a run's folder, and so point elsewhere later.
    given: str
    # The folder with the parent run's other files. For a checkpoint that was copied by itself, it is the checkpoint.
    folder: str

    @classmethod
    def to_start_from(cls, given: str, run: RunFolder) -> Self | None:
        """Return the checkpoint that run.branch_from names, or None once the new run has a checkpoint of its own."""
        cls.refuse_another_run(given, run)
        path, recorded = files.user_path(given).absolute(), cls.recorded_in(run)
        if run.saved():
            return None
        checkpoint = _checkpoint_at(Path(recorded.checkpoint) if recorded else path)
        folder = Path(recorded.folder) if recorded else run_folder_of(path) or checkpoint
        if any(
            run.path.resolve().is_relative_to(forbidden)
            for forbidden in (checkpoint, RunFolder(folder).checkpoints.resolve())
        ):
            raise UserError(f"run.dir is {run.path}, among the parent's checkpoints. Choose a folder elsewhere.")
        try:
            return cls(
                str(checkpoint), int(documents.read_json(checkpoint / STATE_FILE)["update"]), str(path), str(folder)
            )
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise UserError(
                f"run.branch_from is {given}, whose {STATE_FILE} is damaged or not from tts_ds ({error!r}). "
                "Choose another checkpoint."
            ) from error

    @classmethod
    def refuse_another_run(cls, given: str, run: RunFolder) -> None:
        """Refuse a folder that holds any run other than the one that was branched off this parent checkpoint."""
        path, recorded = files.user_path(given).absolute(), cls.recorded_in(run)
        is_same = recorded and (str(path) == recorded.given or str(path.resolve()) == recorded.checkpoint)
        if not is_same and (run.description.exists() or run.saved()):
            raise UserError(
                f"{run.path} holds another run, and a branch overwrites nothing. Choose a new run.dir, "
                "or leave run.branch_from out to resume that run."
            )

    @classmethod
    def recorded_in(cls, run: RunFolder) -> Self | None:
        """Return the checkpoint that a run was branched from, as its run.json names it, or None if there is none."""
        with suppress(OSError, ValueError, KeyError, TypeError):
            return cls(**documents.read_json(run.description)["parent"])
        return None

    @property
    def run(self) -> RunFolder:
        return RunFolder(self.folder)

    def copy_files_to(self, branch: RunFolder) -> None:
        """Copy the parent run's validation set, initial text embedding and last monitor result to the new run."""
        for path in (self.run.held_out, self.run.initial_embedding):
            if path.exists():
                shutil.copyfile(path, temporary := branch.path / f".{path.name}.tmp")
                files.publish(temporary, branch.path / path.name)
        probes = [line for line in jsonl.read_lines(self.run.monitor) if line["update"] <= self.update]
        if probes and not branch.monitor.exists():
            jsonl.append_line(branch.monitor, probes[-1])


def run_folder_of(path: Path) -> Path | None:
    """Return the folder of the run that a path belongs to, if any.

    The path may be the run, one of its checkpoints, or a link to one. A run's `checkpoints` may itself be a link.
    """
    named = path.resolve()
    nearby = (path, *path.absolute().parents[:2], *named.parents[:2])
    for folder in nearby:
        if (saved := RunFolder(folder).saved()) and named in map(Path.resolve, (folder, *saved)):
            return folder
    return None


def _checkpoint_at(path: Path) -> Path:
    """Return the whole checkpoint that a path names. A run's folder stands for its newest checkpoint."""
    checkpoint = [path, *RunFolder(path).saved()][-1].resolve()
    if checkpoint.name.endswith(".tmp") or not (checkpoint / STATE_FILE).is_file():
        problem = "is not a whole checkpoint of tts_ds" if path.exists() else "does not exist"
        raise UserError(
            f"run.branch_from is {path}, which {problem}. Give a folder such as RUN/checkpoints/update-00001000. "
            "A bundle has no optimizer state: start from it with finetune.source."
        )
    return checkpoint
