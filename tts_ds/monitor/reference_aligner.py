"""A small aligner that the monitor trains for itself, to tell bad data from a slow or broken model.

It has its own batches and learning rate, so that nothing in the recipe can keep it from learning good data. Validation
clips can be too few to judge it by, so it also withholds a third of the training clips, up to 128, and is judged on
those too. It runs on the first rank, and only while the model has no aligner or that one finds nothing.
"""

from abc import ABC, abstractmethod
from collections.abc import Generator, Iterable, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from tts_ds.contract import Alignment
from tts_ds.monitor.code_aligner import CodeAligner
from tts_ds.monitor.negatives import Transcript, negatives, whole_negatives
from tts_ds.monitor.probes import AlignedClip, aligned_clip
from tts_ds.nn.aligner import Aligned, Aligner
from tts_ds.nn.packing import Packing
from tts_ds.nn.tokens import Tokens

# Characters share rows by their code points. They stand in for a pretrained tokenizer's tokens, which are too many.
CHARACTER_ROWS = 4096
_LEARNING_RATE = 3e-3
_PRIOR_UPDATES = 150
# Each clip gets three wrong texts, or up to twelve where the clips are few.
_WRONG_TEXTS, _MOST_WRONG_TEXTS, _COMPARISONS = 3, 12, 400
_CLIPS_AT_ONCE = 8
_MOST_WITHHELD = 128
# With fewer training clips the aligner would learn them by heart, so it then gives each symbol one sound, whatever its
# neighbours are.
_FEWEST_CLIPS_FOR_CONTEXT = 300


@dataclass(frozen=True)
class AlignerClip:
    """A clip in the form that the monitor's own small aligner reads, when it checks the transcripts."""

    transcript: Transcript  # with the tokens that the aligner reads
    frames: Tensor  # (frames, bins) log mels, or (frames,) codes


@dataclass(frozen=True)
class DataCheck:
    """How the monitor's own small aligner fits clips that it was not trained on, after some number of updates."""

    updates: int
    transcripts: list[Transcript]
    clips: dict[int, AlignedClip]


class AlignerCorpus(ABC):
    """The clips on which the monitor trains and tests its own aligner, to check that transcripts fit the audio."""

    vocabulary_size: int
    # The number of mel bins, or the size of the codebook.
    channels: int
    has_codes: bool
    training_clips: int
    # After this many updates, an aligner that has found nothing is evidence against the data.
    min_updates: int

    @abstractmethod
    def validation(self) -> list[AlignerClip]:
        """Return the validation clips."""

    @abstractmethod
    def sample(self, clips: int) -> list[AlignerClip]:
        """Return up to this many different training clips, the same ones at every call."""

    @abstractmethod
    def batches(self, updates: range) -> Generator[list[AlignerClip], None, None]:
        """Yield about 32 s of training clips for each of the updates."""


def characters(text: str) -> tuple[int, ...]:
    """Return a text's characters as tokens for the monitor's own small aligner, ignoring case."""
    return tuple(ord(character) % CHARACTER_ROWS for character in text.casefold() or " ")


def min_aligner_updates(symbol_counts: Iterable[int]) -> int:
    """Return the updates that the monitor's own aligner needs: 300, or one for each common symbol if that is more."""
    counts = np.sort(list(symbol_counts))[::-1]
    common_symbols = int(np.searchsorted(np.cumsum(counts), 0.9 * counts.sum()))
    return max(300, common_symbols)


class ReferenceAligner:
    """The monitor's own aligner, with its optimizer and the number of updates that it has had."""

    def __init__(self, corpus: AlignerCorpus, device: torch.device) -> None:
        self.corpus, self._device = corpus, device
        self._clips_withheld = min(_MOST_WITHHELD, corpus.training_clips // 3)
        self._start(layers=2 if corpus.training_clips >= _FEWEST_CLIPS_FOR_CONTEXT else 0)

    def _start(self, layers: int) -> None:
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(0)
            kind = CodeAligner if self.corpus.has_codes else Aligner
            self._aligner = kind(self.corpus.vocabulary_size, self.corpus.channels, layers=layers).to(self._device)
        self._optimizer = torch.optim.Adam(self._aligner.parameters(), _LEARNING_RATE, betas=(0.9, 0.98))
        self.updates = 0
        self._check: DataCheck | None = None

    def check(self, updates: int) -> DataCheck:
        """Train the aligner up to a total number of updates, and then align unseen clips with right and wrong texts."""
        self._train(range(self.updates + 1, updates + 1))
        if not self._check or self._check.updates != self.updates:
            unseen = self.corpus.validation() + list(self._withheld.values())
            self._check = DataCheck(self.updates, [clip.transcript for clip in unseen], self._aligned(unseen))
        return self._check

    @torch.no_grad()
    def align(self, clips: Sequence[AlignerClip], texts: Sequence[Sequence[int]] | None = None) -> Alignment:
        """Align the clips with their own tokens, or with other texts if those are given."""
        return self._fit(clips, texts).report()

    @cached_property
    def _withheld(self) -> dict[int, AlignerClip]:
        """The training clips that the monitor's own aligner is tested on and never trains on, by key."""
        return {clip.transcript.key: clip for clip in self.corpus.sample(self._clips_withheld)}

    def _aligned(self, clips: list[AlignerClip]) -> dict[int, AlignedClip]:
        """Align each clip with its right text and several wrong ones, and return the results by key."""
        transcripts = [clip.transcript for clip in clips]
        choose = whole_negatives if self.corpus.has_codes else negatives
        choices = range(min(max(_WRONG_TEXTS, _COMPARISONS // len(clips)), _MOST_WRONG_TEXTS))
        wrong_texts, found = [choose(transcripts, choice) for choice in choices], {}
        by_length = sorted(clips, key=lambda clip: (len(clip.frames), clip.transcript.key))
        for first in range(0, len(by_length), _CLIPS_AT_ONCE):
            batch = by_length[first : first + _CLIPS_AT_ONCE]
            keys, alignment = [clip.transcript.key for clip in batch], self.align(batch)
            others = [self.align(batch, [wrong[key][1] for key in keys]).error for wrong in wrong_texts]
            for index, (key, other) in enumerate(zip(keys, torch.stack(others).T.tolist(), strict=True)):
                found[key] = aligned_clip(alignment, index, other)
        return dict(sorted(found.items()))

    def _train(self, updates: range) -> None:
        if not updates:
            return
        withheld = self._withheld
        with closing(self.corpus.batches(updates)) as batches, torch.enable_grad():
            for update, batch in zip(updates, batches, strict=True):
                if clips := [clip for clip in batch if clip.transcript.key not in withheld]:
                    self._step(clips, prior=max(0.0, 1 - update / _PRIOR_UPDATES))
                self.updates = update

    def _step(self, clips: list[AlignerClip], prior: float) -> None:
        losses = self._fit(clips, prior=prior).losses.values()
        units = {
            "frames": sum(len(clip.frames) for clip in clips),
            "tokens": max(1, sum(len(clip.transcript.tokens) for clip in clips)),
        }
        self._optimizer.zero_grad()
        torch.stack([loss.per_clip.sum() / units[loss.unit] for loss in losses]).sum().backward()
        if torch.nn.utils.clip_grad_norm_(self._aligner.parameters(), 1.0).isfinite():
            self._optimizer.step()

    def _fit(
        self, clips: Sequence[AlignerClip], texts: Sequence[Sequence[int]] | None = None, prior: float = 0.0
    ) -> Aligned:
        tokens = Tokens.of_texts(texts or [clip.transcript.tokens for clip in clips], self._device)
        frames = Packing(torch.tensor([len(clip.frames) for clip in clips]), self._device)
        # Another loop may call the monitor under its own autocast.
        with torch.autocast(self._device.type, enabled=False):
            return self._aligner.fit(tokens, torch.cat([clip.frames.to(self._device) for clip in clips]), frames, prior)

    def tensors(self) -> dict[str, Tensor]:
        """Return the aligner's weights, optimizer state and progress as tensors on the host."""
        state = {"updates": torch.tensor(self.updates), "withheld": torch.tensor(self._clips_withheld)}
        for name, parameter in self._aligner.named_parameters():
            kinds = {"weights": parameter.detach(), **self._optimizer.state[parameter]}
            state |= {f"{kind}/{name}": tensor.to("cpu", copy=True) for kind, tensor in kinds.items()}
        return state

    def load(self, state: Mapping[str, Tensor]) -> None:
        """Restore the state that `tensors` returned."""
        self._start(layers=2 if "weights/encoder.norms.0.weight" in state else 0)
        # An aligner that was stored in format 1 withheld no clips.
        self.updates, self._clips_withheld = int(state["updates"]), int(state.get("withheld", 0))
        for name, parameter in self._aligner.named_parameters():
            parameter.detach().copy_(state[f"weights/{name}"])
            if f"step/{name}" in state:
                moments = {
                    kind: state[f"{kind}/{name}"].to(parameter.device, copy=True) for kind in ("exp_avg", "exp_avg_sq")
                }
                self._optimizer.state[parameter] = {"step": state[f"step/{name}"].cpu().clone(), **moments}
