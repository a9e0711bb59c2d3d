"""A whole family in one file: align the text, spread it over the frames, and predict the mel with convolutions.

PYTHONPATH=examples tts-ds train examples/plain.yaml data.path=shards run.dir=runs/plain
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from tts_ds.batch import Batch, Draws
from tts_ds.config import bounded
from tts_ds.contract import Alignment, Family, Loss, ModelSetup, Output, Prompt, SpeakOptions, Speech, Step
from tts_ds.nn.aligner import Aligner
from tts_ds.nn.alignment import prior_strength
from tts_ds.nn.convolution import ConvStack
from tts_ds.nn.durations import planned_frames
from tts_ds.nn.packing import Packing, per_frame
from tts_ds.nn.tokens import Tokens


@dataclass(frozen=True)
class PlainConfig:
    """The keys under `model.`."""

    width: int = bounded(64, at_least=1)
    layers: int = bounded(3, at_least=1)
    prior_updates: int = bounded(300, at_least=0)


class Plain(Family):
    Config = PlainConfig
    packs_clips = True

    def __init__(self, config: PlainConfig, setup: ModelSetup) -> None:
        super().__init__(config, setup)
        self.aligner = Aligner(setup.vocabulary_size, setup.mel.n_mels)
        self.embedding = nn.Embedding(setup.vocabulary_size + 1, config.width)
        self.decoder = ConvStack(config.width, config.layers, kernel=5)
        self.out = nn.Linear(config.width, setup.mel.n_mels)

    def losses(self, part: str, batch: Batch, step: Step, handover: Mapping[str, Tensor]) -> Output:
        return Output(self._losses(batch, prior_strength(step.update, self.config.prior_updates)))

    def text_fit(self, batch: Batch, draws: Draws, noise: float) -> Tensor:
        return self._losses(batch, prior=0)["mel"].per_clip / batch.frame_lengths.to(batch.device)

    def takes_prompts(self) -> bool:
        return False

    def text_embedding(self) -> nn.Embedding:
        return self.embedding

    def align(self, batch: Batch) -> Alignment:
        return self.aligner.align(batch)

    def speak(
        self, texts: Sequence[Sequence[int]], prompt: Prompt | None, draws: Draws, options: SpeakOptions
    ) -> list[Speech]:
        text = Tokens.of_texts(texts, self.out.weight.device)
        tokens = text.with_edges()
        durations, frames = planned_frames(torch.cat(self.aligner.predict(text)), tokens.packing, options.speed)
        return [Speech(mel=mel) for mel in frames.split(self._mel(tokens, durations, frames))]

    def _losses(self, batch: Batch, prior: float) -> dict[str, Loss]:
        frames = Packing(batch.frame_lengths, batch.device)
        mel = frames.pack(batch.mel)
        aligned = self.aligner.fit(Tokens.of_batch(batch), mel, frames, prior)
        error = (self._mel(aligned.tokens, aligned.durations, frames) - mel).abs().mean(1)
        # A sum for each clip. The trainer divides it by the frames of the whole update.
        return {"mel": Loss(frames.sum(error), "frames"), **aligned.losses}

    def _mel(self, tokens: Tokens, durations: Tensor, frames: Packing) -> Tensor:
        return self.out(self.decoder(per_frame(self.embedding(tokens.ids), durations, frames), frames)).float()
