"""Names the files in a run's folder.

RUN/
  run.json                      format version, every key as the latest start used it, what had been asked for
                                instead, the keys of the user's own recipe file, and the parent of a branch
  .tts-ds-saved                 there once the run has had a checkpoint
  .tts-ds-lock                  held by the job that is running
  metrics.jsonl                 a line for each update
  damaged.jsonl                 a line for each clip that could not be read
  NAME.replaced.jsonl           the lines of updates that were trained again
  held-out.safetensors          see data/loading/validation_set.py
  monitor.jsonl                 a line for each measurement by the monitor; see monitor/results.py
  initial-text.safetensors      when fine-tuning: the embeddings that the run started from
  eval.jsonl                    a line for each evaluation; see evaluation/trend.py
  samples/update-00001000/      speech and pictures from that measurement
  samples/eval-00001000/        prompts, targets and results of that evaluation
  profile/                      with train.profile: a trace of a few updates, and its table
  audit/                        see audit/store.py
  wandb/  wandb.json            W&B's own files, and the id of its run
  tensorboard/                  with tensorboard.enabled: its event files
  checkpoints/update-00001000/  see checkpoint.py
  best                          a link to the checkpoint that was evaluated best
"""

import errno
import re
from pathlib import Path

from tts_ds.utils.console import log
from tts_ds.utils.files import sync, user_path

FORMAT_VERSION = 3
# The files of a checkpoint that can be read without torch.
STATE_FILE = "state.json"
TOKENIZER_FILE = "tokenizer.model"
_CHECKPOINT_NAME = re.compile(r"update-\d{8,}")


class RunFolder:
    """The paths of a run's files. Making one of these reads and creates nothing."""

    def __init__(self, path: str | Path) -> None:
        self.path = user_path(path)
        self.description = self.path / "run.json"
        self.lock = self.path / ".tts-ds-lock"
        self.has_saved = self.path / ".tts-ds-saved"
        self.metrics = self.path / "metrics.jsonl"
        self.monitor = self.path / "monitor.jsonl"
        self.evaluations = self.path / "eval.jsonl"
        self.damaged = self.path / "damaged.jsonl"
        self.held_out = self.path / "held-out.safetensors"
        self.initial_embedding = self.path / "initial-text.safetensors"
        self.samples = self.path / "samples"
        self.profile = self.path / "profile"
        self.tensorboard = self.path / "tensorboard"
        self.checkpoints = self.path / "checkpoints"
        self.best = self.path / "best"

    def checkpoint(self, update: int) -> Path:
        return self.checkpoints / f"update-{update:08d}"

    @staticmethod
    def update_of(checkpoint: Path) -> int:
        return int(checkpoint.name.removeprefix("update-"))

    def saved(self) -> list[Path]:
        """Return the folders of the run's finished checkpoints, oldest first."""
        found = [path for path in self.checkpoints.glob("update-*") if _CHECKPOINT_NAME.fullmatch(path.name)]
        return sorted(found, key=self.update_of)

    def link_best(self, update: int | None) -> None:
        """Point RUN/best at an update's checkpoint, or remove the link if there is no best.

        The link is relative, so that the run can be moved. If it cannot be made, that costs only a warning.
        """
        target, temporary = self.checkpoint(update or 0).relative_to(self.path), self.path / ".best.tmp"
        try:
            is_link = self.best.is_symlink()
            if update is None:
                if is_link and self.best.readlink().parent == target.parent:
                    self.best.unlink()
            elif self.best.exists() and not is_link:
                raise OSError(errno.EEXIST, "something else has that name")
            elif not (is_link and self.best.readlink() == target):
                temporary.unlink(missing_ok=True)
                temporary.symlink_to(target, target_is_directory=True)
                temporary.replace(self.best)
                sync(self.path)
        except OSError as error:
            log.warning(
                f"{self.best} cannot be linked ({error.strerror}). The best checkpoint is {self.path / target}."
            )
