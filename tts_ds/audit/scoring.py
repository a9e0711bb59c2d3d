"""A clip's score: its loss with its own text, as a share of its loss with wrong texts of the same length.

The ratio cancels what makes a clip hard whatever its text: noise, a rare voice, its length. A wrong transcript is
just one more wrong text, so it scores about 1, and a right one scores less.
"""

import dataclasses
import math
from collections.abc import Iterator, Mapping, Sequence
from statistics import fmean

import numpy as np
import torch

from tts_ds.audio.mel import MelSpectrogram
from tts_ds.audit.corpus import Corpus
from tts_ds.audit.store import Chunk, ScoredClip
from tts_ds.batch import Batch, Clip
from tts_ds.checkpoint import Checkpoint
from tts_ds.data.deal import Packer
from tts_ds.data.plan import PlannedClips
from tts_ds.data.reader import ClipReader
from tts_ds.inference.trained import trained_model
from tts_ds.monitor import probes
from tts_ds.monitor.decoys import Tokens, Transcript, decoys
from tts_ds.monitor.reading import NOISE_LEVELS
from tts_ds.text.tokenizer import Tokenizer

SCORE_OF_A_WRONG_TEXT = 1.0
WORST_SCORE = 2.0
_DIGITS = 6


def relative_loss(own: float, wrong: Sequence[float]) -> float:
    """own / mean(wrong) up to 1, and 2 less its inverse above. Losses below zero keep their order too."""
    other = fmean(wrong) if all(map(math.isfinite, wrong)) else math.nan
    if not math.isfinite(own - other):
        return WORST_SCORE
    return min(max(1 + (own - other) / max(abs(own), abs(other), 1e-12), 0.0), WORST_SCORE)


class Scorer:
    def __init__(self, checkpoint: Checkpoint, corpus: Corpus, device: torch.device) -> None:
        self._corpus = corpus
        self._device = device
        self._model = trained_model(checkpoint, device)
        self._mel = MelSpectrogram(self._model.setup.mel)
        self._reader = ClipReader(corpus.sources, Tokenizer(checkpoint.tokenizer), self._mel.settings.sample_rate)
        # No larger than a pass of the run itself, which is known to fit.
        seconds = min(checkpoint.recipe.train.micro_batch_seconds, checkpoint.recipe.data.batch_seconds)
        self._packer = Packer(1000 * seconds, self._model.packs_clips)

    def score(self, chunk: Chunk) -> list[ScoredClip]:
        """Worst first. Decoys and batches come from the chunk alone, so any rank gets the same scores."""
        planned = PlannedClips.of(self._corpus.sources, chunk.source, np.array(chunk.rows))
        planned = planned[np.argsort(-planned.milliseconds, kind="stable")]
        clips = self._reader.read(planned)
        if not self._corpus.is_the_runs_own:
            clips = [dataclasses.replace(clip, speaker=0) for clip in clips]
        held_out = self._corpus.sources[chunk.source].index["held_out"][planned.rows].tolist()
        scored = []
        for place, (decoder, aligner) in enumerate(self._relative_losses(clips, planned)):
            clip = clips[place]
            parts = [part for part in (decoder, aligner) if part is not None]
            score = WORST_SCORE if WORST_SCORE in parts else fmean(parts)
            seconds = int(planned.milliseconds[place]) / 1000
            details = (clip.corpus, clip.source, clip.text, seconds, held_out[place])
            scored.append(ScoredClip(round(score, _DIGITS), decoder, aligner, *details))
        return sorted(scored, key=lambda clip: -clip.score)

    def _relative_losses(self, clips: list[Clip], planned: PlannedClips) -> Iterator[tuple[float, float | None]]:
        """For each clip in order, the decoder's and the aligner's."""
        transcripts = [Transcript.of(clip) for clip in clips]
        # One wrong text can be lucky, by sharing words with the right one.
        wrong_texts = [decoys(transcripts, choice) for choice in range(3)]
        for cut in self._packer.pack(planned.milliseconds, self._packer.passes(planned.milliseconds)):
            yield from self._measure(Batch.of(clips[cut], self._mel, self._device), *wrong_texts)

    def _measure(self, batch: Batch, *wrong_texts: Mapping[int, Tokens]) -> Iterator[tuple[float, float | None]]:
        first, second, third = wrong_texts
        # A probe measures two texts, so two of them cover the clip's own and three wrong ones.
        pairs = [(batch, first), (probes.with_decoys(batch, second), third)]
        fits = [probes.text_fits(self._model, *pair, NOISE_LEVELS[0]) for pair in pairs]
        alignments = [probes.alignments(self._model.align, *pair) for pair in pairs]
        for clip in batch.clips:
            losses = [loss for found in fits for loss in found[clip.key]]
            errors = [error for found in alignments if found for error in found[clip.key].errors]
            decoder = round(relative_loss(losses[0], losses[1:]), _DIGITS)
            yield decoder, round(relative_loss(errors[0], errors[1:]), _DIGITS) if errors else None
