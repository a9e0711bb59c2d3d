"""A clip's score: its loss with its own text, as a share of its loss with wrong texts of the same length.

The ratio cancels what makes a clip hard whatever its text: noise, a rare voice, its length. A wrong transcript is
just one more wrong text, so it scores about 1, and a right one scores less.

The loss is measured in several ways: by the decoder at each noise level, and by the aligner. A large gap need not be
a reliable one, so each counts in inverse proportion to how much wrong texts differ among themselves by luck.
"""

import dataclasses
from collections.abc import Mapping

import numpy as np
import torch
from numpy.typing import NDArray

from tts_ds.audio.mel import MelSpectrogram
from tts_ds.audit.corpus import Corpus
from tts_ds.audit.store import Chunk, ScoredClip
from tts_ds.batch import Batch, Clip
from tts_ds.checkpoint import Checkpoint
from tts_ds.data.deal import Packer
from tts_ds.data.plan import PlannedClips
from tts_ds.data.reader import ClipReader
from tts_ds.data.spans import SpanReader
from tts_ds.inference.trained import trained_model
from tts_ds.monitor import probes
from tts_ds.monitor.decoys import Tokens, Transcript, decoys
from tts_ds.monitor.reading import NOISE_LEVELS
from tts_ds.text.tokenizer import Tokenizer

SCORE_OF_A_WRONG_TEXT = 1.0
WORST_SCORE = 2.0
_DIGITS = 6
_ROUNDING = 1e-7


def scores_of(losses: NDArray[np.float64]) -> NDArray[np.float64]:
    """(clips,) from (clips, measures, texts) losses, of which the first text is the clip's own."""
    scores = np.full(len(losses), WORST_SCORE)
    is_finite = np.isfinite(losses).all(axis=(1, 2))
    if is_finite.any():
        own, wrong = losses[is_finite, :, 0], losses[is_finite, :, 1:]
        typical = wrong.mean(axis=2)
        luck = np.abs(_ratio(wrong, typical[..., None]) - 1).mean(axis=(0, 2))
        # A measure that no text changes says nothing.
        weights = np.where(luck > _ROUNDING, 1 / np.maximum(luck, _ROUNDING), _ROUNDING)
        scores[is_finite] = np.average(_ratio(own, typical), axis=1, weights=weights)
    return scores.round(_DIGITS)


def _ratio(loss: NDArray[np.float64], other: NDArray[np.float64]) -> NDArray[np.float64]:
    """loss / other up to 1, and 2 less its inverse above. Losses below zero keep their order too."""
    scale = np.maximum(np.maximum(np.abs(loss), np.abs(other)), 1e-12)
    return np.clip(1 + (loss - other) / scale, 0, WORST_SCORE)


class Scorer:
    def __init__(self, checkpoint: Checkpoint, corpus: Corpus, device: torch.device) -> None:
        self._corpus = corpus
        self._device = device
        self._model = trained_model(checkpoint, device)
        self._mel = MelSpectrogram(self._model.setup.mel)
        spans = SpanReader(corpus.sources, checkpoint.recipe.data)
        self._reader = ClipReader(spans, Tokenizer.of(checkpoint), self._mel.settings.sample_rate)
        # No larger than a pass of the run itself, which is known to fit.
        seconds = min(checkpoint.recipe.train.micro_batch_seconds, checkpoint.recipe.data.batch_seconds)
        self._packer = Packer(1000 * seconds, self._model.packs_clips)

    def score(self, chunk: Chunk) -> list[ScoredClip]:
        """Worst first. Decoys and batches come from the chunk alone, so any rank gets the same scores."""
        planned = PlannedClips.of(self._corpus.sources, chunk.source, np.array(chunk.rows))
        planned = planned[np.argsort(-planned.milliseconds, kind="stable")]
        clips = self._reader.read_whole(planned)
        if not self._corpus.is_the_runs_own:
            clips = [dataclasses.replace(clip, speaker=0) for clip in clips]
        held_out = self._corpus.sources[chunk.source].index["held_out"][planned.rows].tolist()
        losses, levels = self._losses(clips, planned), len(NOISE_LEVELS)
        scores, decoder = scores_of(losses).tolist(), scores_of(losses[:, :levels]).tolist()
        aligner = scores_of(losses[:, levels:]).tolist() if losses.shape[1] > levels else [None] * len(clips)
        seconds = (planned.milliseconds / 1000).tolist()
        scored = [
            ScoredClip(scores[n], decoder[n], aligner[n], clip.corpus, clip.source, clip.text, seconds[n], held_out[n])
            for n, clip in enumerate(clips)
        ]
        return sorted(scored, key=lambda clip: -clip.score)

    def _losses(self, clips: list[Clip], planned: PlannedClips) -> NDArray[np.float64]:
        """(clips, measures, 4) with a clip's own text and three wrong ones, as a single one can be lucky."""
        transcripts = [Transcript.of(clip) for clip in clips]
        first, second, third = (decoys(transcripts, choice) for choice in range(3))
        parts = []
        for cut in self._packer.pack(planned.milliseconds, self._packer.passes(planned.milliseconds)):
            batch = Batch.of(clips[cut], self._mel, self._device)
            pairs = [self._probe(batch, first), self._probe(probes.with_decoys(batch, second), third)]
            parts.append(np.concatenate(pairs, axis=2))
        return np.concatenate(parts)

    def _probe(self, batch: Batch, others: Mapping[int, Tokens]) -> NDArray[np.float64]:
        """(clips, measures, 2) with the batch's texts and with `others`: each noise level, then the aligner."""
        measures = [probes.text_fits(self._model, batch, others, noise) for noise in NOISE_LEVELS]
        if aligned := probes.alignments(self._model.align, batch, others):
            measures.append({key: clip.errors for key, clip in aligned.items()})
        return np.array([[measure[clip.key] for measure in measures] for clip in batch.clips])
