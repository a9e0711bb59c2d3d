"""A clip's score: its loss with its own text, as a fraction of its loss with wrong texts of the same length.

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

from tts_ds.audit.corpus import Corpus
from tts_ds.audit.store import Chunk, ScoredClip
from tts_ds.batch import Batch, Clip
from tts_ds.contract import TextProbed, collator, inputs_of
from tts_ds.data.loading.decode import ClipReader
from tts_ds.data.loading.features import FeatureChoice
from tts_ds.data.loading.fetch import SpanReader
from tts_ds.data.sampling.balance import Packer
from tts_ds.data.sampling.sampler import SampledClips
from tts_ds.errors import UserError
from tts_ds.inference.loading import trained_model
from tts_ds.monitor import probes
from tts_ds.monitor.negatives import Negative, Transcript, negatives
from tts_ds.monitor.results import NOISE_LEVELS
from tts_ds.nn.precision import in_precision
from tts_ds.runs.checkpoint import Checkpoint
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
    def __init__(self, checkpoint: Checkpoint, corpus: Corpus, device: torch.device, precision: str = "fp32") -> None:
        self._corpus = corpus
        model = in_precision(trained_model(checkpoint, device), precision)
        if not isinstance(model, TextProbed):
            raise UserError(f"{checkpoint.path} is of a model that reads no text. Audit with a text-to-speech run.")
        self._model, inputs = model, inputs_of(type(model)) | {"tokens"}
        self._collate = collator(model.setup, inputs, device)
        features = FeatureChoice.of(corpus.sources, checkpoint.recipe.data, inputs, model.setup.features)
        spans = SpanReader(corpus.sources, checkpoint.recipe.data, features.indexes)
        self._reader = ClipReader(spans, Tokenizer.of(checkpoint), model.setup.mel.sample_rate, inputs, features)
        # No larger than a micro-batch of the run itself, which is known to fit.
        seconds = min(checkpoint.recipe.train.micro_batch_seconds, checkpoint.recipe.data.batch_seconds)
        self._packer = Packer(1000 * seconds, self._model.packs_clips)

    def score(self, chunk: Chunk) -> list[ScoredClip]:
        """Worst first. Negatives and batches come from the chunk alone, so any rank gets the same scores."""
        sampled = SampledClips.of(self._corpus.sources, chunk.source, np.array(chunk.rows))
        sampled = sampled[np.argsort(-sampled.milliseconds, kind="stable")]
        clips = self._reader.read_whole(sampled)
        if not self._corpus.is_the_runs_own:
            clips = [dataclasses.replace(clip, speaker=0) for clip in clips]
        held_out = self._corpus.sources[chunk.source].index["held_out"][sampled.rows].tolist()
        losses, levels = self._losses(clips, sampled), len(NOISE_LEVELS)
        scores, decoder = scores_of(losses).tolist(), scores_of(losses[:, :levels]).tolist()
        aligner = scores_of(losses[:, levels:]).tolist() if losses.shape[1] > levels else [None] * len(clips)
        seconds = (sampled.milliseconds / 1000).tolist()
        scored = [
            ScoredClip(scores[n], decoder[n], aligner[n], clip.corpus, clip.source, clip.text, seconds[n], held_out[n])
            for n, clip in enumerate(clips)
        ]
        return sorted(scored, key=lambda clip: -clip.score)

    def _losses(self, clips: list[Clip], sampled: SampledClips) -> NDArray[np.float64]:
        """(clips, measures, 4) with a clip's own text and three wrong ones, as a single one can be lucky."""
        transcripts = [Transcript.of(clip) for clip in clips]
        first, second, third = (negatives(transcripts, choice) for choice in range(3))
        parts = []
        for cut in self._packer.pack(sampled.milliseconds, self._packer.count(sampled.milliseconds)):
            batch = self._collate(clips[cut])
            pairs = [self._probe(batch, first), self._probe(probes.with_negatives(batch, second), third)]
            parts.append(np.concatenate(pairs, axis=2))
        return np.concatenate(parts)

    def _probe(self, batch: Batch, others: Mapping[int, Negative]) -> NDArray[np.float64]:
        """(clips, measures, 2) with the batch's texts and with `others`: each noise level, then the aligner."""
        measures = [probes.text_fits(self._model, batch, others, noise) for noise in NOISE_LEVELS]
        if aligned := probes.alignments(self._model.align, batch, others):
            measures.append({key: clip.errors for key, clip in aligned.items()})
        return np.array([[measure[clip.key] for measure in measures] for clip in batch.clips])
