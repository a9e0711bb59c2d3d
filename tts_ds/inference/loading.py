"""Opens a trained model wherever it is kept: in a run, a checkpoint, a bundle, or on the Hugging Face hub."""

from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from tts_ds import config
from tts_ds.contract import LazyWeights, ModelSetup, TrainableModel
from tts_ds.errors import UserError
from tts_ds.inference import bundle
from tts_ds.inference.bundle import Bundle
from tts_ds.inference.family_guard import check_installed
from tts_ds.models import build_model
from tts_ds.runs.checkpoint import BUFFERS_FILE, Checkpoint
from tts_ds.text.tokenizer import Tokenizer
from tts_ds.utils.console import log
from tts_ds.utils.files import user_path
from tts_ds.utils.hub import HubError, Repository


class StoredModel:
    """A trained model on disk, in a checkpoint or a bundle: its averaged weights, recipe, setup and tokenizer."""

    def __init__(self, stored: Checkpoint | Bundle) -> None:
        self.stored = stored
        self.path = stored.path
        self.recipe = stored.recipe
        self.setup = config.parse(ModelSetup, stored.setup)
        self.update: int | None = stored.update
        # The updates of the checkpoints that it is the mean of, if there are several.
        self.averaged: list[int | None] = [] if isinstance(stored, Checkpoint) else stored.state.get("averaged", [])
        # The fields of the monitor's verdict, if it was on.
        self.verdict: dict[str, Any] | None = stored.state.get("monitor")
        self.speaks: bool = stored.state.get("speaks", True)
        self.voices = stored.voices if isinstance(stored, Bundle) else {}

    def warn_unless_it_speaks(self) -> None:
        if not self.speaks:
            log.warning(
                f"{self.path} is from a phase before the model learns to speak, so expect noise. Train it further."
            )

    @property
    def trained_on(self) -> list[str]:
        """The fingerprints of all shards that its run has read. A bundle may not say."""
        state = self.stored.state
        if isinstance(self.stored, Bundle):
            listed = state.get("trained_on")
            return [str(fingerprint) for fingerprint in listed] if isinstance(listed, list) else []
        return sorted(state["data_position"]["names"])

    @property
    def is_fine_tuned(self) -> bool:
        """True if its run began from another model's weights. Bundles of formats 1 and 2 do not say."""
        return bool(self.recipe.finetune.source or self.stored.state.get("is_fine_tuned"))

    @cached_property
    def tokenizer(self) -> Tokenizer:
        return Tokenizer.of(self.stored)

    @cached_property
    def shapes(self) -> dict[str, tuple[int, ...]]:
        """The shape of every parameter and buffer, by name."""
        if isinstance(self.stored, Bundle):
            return self.stored.shapes
        shapes = self.stored.state["parameters"] | {name: buffer.shape for name, buffer in self._buffers.items()}
        return {name: tuple(shape) for name, shape in shapes.items()}

    def read(self, name: str) -> Tensor:
        """Read one parameter's averaged values, or one buffer."""
        if isinstance(self.stored, Bundle):
            return self.stored.read(name)
        if name in self._buffers:
            return self._buffers[name].clone()
        return self.stored.read("ema", name).view(self.shapes[name])

    @property
    def weights(self) -> LazyWeights:
        return LazyWeights(self.shapes, self.read)

    def outline(self, deferred: Callable[[Callable[[], TrainableModel]], TrainableModel]) -> TrainableModel:
        """Build the model through `deferred`, which allocates no weights, and check it against the stored shapes."""
        if isinstance(self.stored, Bundle):
            return self.stored.unloaded(deferred)
        model = deferred(lambda: build_model(self.recipe.model, self.setup))
        self.stored.load_buffers_into(model)
        return model

    def model(self, device: str | torch.device = "cpu") -> TrainableModel:
        """Build the model with its stored weights, in evaluation mode."""
        if isinstance(self.stored, Bundle):
            return self.stored.model().to(device).eval()
        return trained_model(self.stored, device)

    @cached_property
    def _buffers(self) -> dict[str, Tensor]:
        assert isinstance(self.stored, Checkpoint)
        return self.stored.tensors(BUFFERS_FILE)


def open_model(source: str | Path, weights: bool = True) -> StoredModel:
    """Open a bundle, a checkpoint, or the newest undamaged checkpoint of a run. A hub name is downloaded first.

    A caller that reads no `weights` is spared the time that it takes to verify those of a checkpoint.
    """
    repository = Repository.unless_local(str(source))
    folder = _downloaded(repository) if repository else user_path(source)
    if repository or bundle.is_bundle(folder):
        return StoredModel(Bundle(folder))
    checkpoint = Checkpoint.find(source, weights)
    check_installed(checkpoint.state, folder, must_define=False)
    return StoredModel(checkpoint)


def trained_model(checkpoint: Checkpoint, device: str | torch.device) -> TrainableModel:
    """Build a checkpoint's model with its averaged weights, in evaluation mode."""
    setup = config.parse(ModelSetup, checkpoint.setup)
    model = build_model(checkpoint.recipe.model, setup)
    checkpoint.load_into(model, ema=True)
    return model.to(device).eval()


def _downloaded(repository: Repository) -> Path:
    try:
        snapshot = repository.find([bundle.MANIFEST_FILE])
        # A newer format is refused before its weights are fetched.
        return snapshot.fetch(bundle.data_files(bundle.read_manifest(snapshot.folder)))
    except HubError as error:
        raise UserError(
            f"{repository} does not exist as a folder, and cannot be fetched from the Hugging Face hub ({error}). "
            "Check the name. A private bundle needs `hf auth login`."
        ) from error
