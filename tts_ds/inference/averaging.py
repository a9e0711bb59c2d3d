"""Averages the weights of a run's last checkpoints."""

from collections.abc import Sequence
from pathlib import Path

from torch import Tensor

from tts_ds.errors import UserError
from tts_ds.inference.loading import StoredModel, open_model
from tts_ds.runs.branch import run_folder_of
from tts_ds.runs.checkpoint import Checkpoint
from tts_ds.runs.folder import RunFolder


class AveragedModel(StoredModel):
    """A stored model whose weights are the mean of several checkpoints. All else is the newest checkpoint's."""

    def __init__(self, models: Sequence[StoredModel]) -> None:
        super().__init__(models[-1].stored)
        self._models = models
        self.averaged = [model.update for model in models]

    def read(self, name: str) -> Tensor:
        newest = self._models[-1].read(name)
        if not newest.is_floating_point():
            return newest
        total = newest.double()
        for model in self._models[:-1]:
            total += model.read(name)
        return (total / len(self._models)).to(newest.dtype)


def open_average(source: str, count: int) -> AveragedModel:
    """Open the mean of a run's last `count` checkpoints, or of the `count` that end with the one named."""
    if count < 1:
        raise UserError(f"--average is {count}. Give the number of checkpoints, 1 or more.")
    saved = _saved_up_to(source)
    if len(saved) < count:
        raise UserError(
            f"--average is {count}, and {source} has {len(saved)} checkpoints to average. "
            "Lower it, or raise checkpoint.keep for the rest of the run."
        )
    models = [open_model(path) for path in saved[-count:]]
    for index, model in reversed(list(enumerate(models))):
        if difference := _difference(model, models[-1]):
            raise UserError(
                f"{model.path} and {models[-1].path} cannot be averaged: {difference}. "
                f"Set --average to {count - index - 1} or less."
            )
    return AveragedModel(models)


def _saved_up_to(source: str) -> list[Path]:
    if not (folder := run_folder_of(path := RunFolder(source).path)):
        raise UserError(f"--average needs a run's folder, or one of the checkpoints in it, and {source} is neither.")
    saved = [checkpoint.resolve() for checkpoint in RunFolder(folder).saved()]
    return saved[: saved.index(path.resolve()) + 1] if path.resolve() in saved else saved


def _difference(model: StoredModel, newest: StoredModel) -> str | None:
    """Return why two checkpoints cannot be averaged, or None if they can."""
    assert isinstance(model.stored, Checkpoint) and isinstance(newest.stored, Checkpoint)
    if (phase := model.stored.state["phase"]) != newest.stored.state["phase"]:
        return f"they are of the phases {phase} and {newest.stored.state['phase']}"
    if unlike := [name for name in model.shapes | newest.shapes if model.shapes.get(name) != newest.shapes.get(name)]:
        return f"the shape of {unlike[0]} differs"
    if model.recipe.train.seed != newest.recipe.train.seed or model.stored.tokenizer != newest.stored.tokenizer:
        return "they are not of one run"
    return None
