"""Lends a vocoder in training the mels that an acoustic model makes of its clips, for `finetune.acoustic_model`."""

import dataclasses
from contextlib import suppress

import torch
from torch import Tensor, nn

from tts_ds.audio.mel import MelSettings
from tts_ds.audio.vocoders.neural import check_mels
from tts_ds.batch import Batch, Draws, language_id
from tts_ds.contract import RemakesMels, TrainableModel, Vocodes
from tts_ds.errors import UserError
from tts_ds.frozen import Frozen
from tts_ds.inference.loading import open_model
from tts_ds.nn.stacks import stacks_run_by
from tts_ds.text.phonetics.voices import UnreadableTextError
from tts_ds.transfer import to_device


def with_acoustic_model(model: TrainableModel, source: str | None) -> TrainableModel:
    """Give a vocoder the stored acoustic model to take its training mels from, if one is named, and return it."""
    if source and not isinstance(model, Vocodes):
        raise UserError("finetune.acoustic_model is for tuning a vocoder. Unset it, or train vocoder-mini.")
    if source and isinstance(model, Vocodes):
        model.acoustic_model = Frozen(_AcousticModel, source, model.setup.mel)
    return model


class _AcousticModel(nn.Module):
    """A trained text-to-speech model with its tokenizer, which makes a batch's mels again in its own manner."""

    def __init__(self, source: str, settings: MelSettings) -> None:
        super().__init__()
        stored = open_model(source)
        self.model, self._tokenizer = stored.model(), stored.tokenizer
        if not isinstance(self.model, RemakesMels):
            raise UserError(f"finetune.acoustic_model is {source}, which cannot remake a recording's mel. Give a flow.")
        self._remade_mel = self.model.remade_mel
        check_mels("in training", dataclasses.asdict(settings), stored.setup.mel)

    @torch.no_grad()
    def forward(self, mel: Tensor, batch: Batch, draws: Draws) -> Tensor:
        """Return the model's version of each (clips, frames, n_mels) mel. A clip without a text keeps its own."""
        tokens = [self._tokens(clip.text, clip.language) for clip in batch.clips]
        read = batch.with_texts([("", ids or (self._tokenizer.unknown_id,)) for ids in tokens])
        languages = [language_id(clip.language, self.model.setup.languages) for clip in batch.clips]
        read.mel, read.languages = mel, to_device(torch.tensor(languages), mel.device)
        with stacks_run_by(None):
            remade = self._remade_mel(read, draws)
        has_text = to_device(torch.tensor([bool(ids) for ids in tokens]), mel.device)
        return torch.where(has_text[:, None, None], remade, mel)

    def _tokens(self, text: str, language: str) -> tuple[int, ...]:
        with suppress(UnreadableTextError):
            return self._tokenizer.encode(text, language)
        return ()
