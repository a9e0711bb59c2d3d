"""Scoring clips by their loss with their own text, as a fraction of their loss with wrong texts of the same length.

The ratio cancels what makes a clip hard whatever its text: noise, a rare voice, its length. A wrong transcript is
just one more wrong text, so it scores about 1, and a right one scores less.

The decoder is the costly part, so it makes two passes. The cheap pass tries one wrong text on every clip. The full pass
tries two more on the clips that this left in doubt, since a single wrong text can fit well by luck. Both measure the
same ratio, so their scores share one scale. An aligner costs little, and tries all three wrong texts on every clip.

The decoder's and the aligner's ratios are then averaged. A large gap need not be a reliable one, so each counts in
inverse proportion to how much its wrong texts differ among themselves.
"""

import dataclasses
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from tts_ds.audit.corpus import AuditedCorpus
from tts_ds.audit.store import FORMAT_VERSION, ScoredClip
from tts_ds.batch import Batch, Clip
from tts_ds.contract import TextProbed, collator, inputs_of
from tts_ds.data.loading.decode import ClipReader
from tts_ds.data.loading.features import FeatureChoice
from tts_ds.data.loading.fetch import SpanReader
from tts_ds.data.sampling.balance import Packer
from tts_ds.data.sampling.sampler import SampledClips
from tts_ds.errors import UserError
from tts_ds.inference.loading import trained_model
from tts_ds.monitor.negatives import Transcript, WrongTexts
from tts_ds.nn.precision import in_precision
from tts_ds.runs.checkpoint import Checkpoint
from tts_ds.text.tokenizer import Tokenizer

SCORE_OF_A_WRONG_TEXT = 1.0
WORST_SCORE = 2.0
_DIGITS = 6
_ROUNDING = 1e-7
# Text 0 is a clip's own, and the others are wrong ones.
_ALL_TEXTS, _CHEAP_TEXTS, _FURTHER_TEXTS = range(4), range(2), range(2, 4)
# A clip is in doubt if its cheap score is this far along the way from its chunk's median to a wrong text's score.
# That is well short of the default cut, which is halfway.
_DOUBT_FROM = 0.3
# A chunk's worst clips always get the full pass, which also shows how much the wrong texts vary.
_FEWEST_IN_DOUBT = 16


class _Method(NamedTuple):
    noise_levels: tuple[float, ...]
    has_cheap_pass: bool


# By the audit's format version. An unfinished audit is completed in the way that it was begun.
# At noise 0.9 the loss varies most by luck, and at 0.3 the text matters least.
_METHODS = {1: _Method((0.9, 0.6, 0.3), has_cheap_pass=False), 2: _Method((0.6,), has_cheap_pass=True)}


class AuditedClip(NamedTuple):
    """A decoded clip, with what the index says about it."""

    clip: Clip
    milliseconds: int
    is_held_out: bool


def scores_of(losses: NDArray[np.float64], is_complete: NDArray[np.bool_] | None = None) -> NDArray[np.float64]:
    """Return each clip's loss with its own transcript as a fraction of its loss with wrong ones. Lower is better.

    `losses` is (clips, measures, texts), with the clip's own text first. `is_complete` marks the clips that were tried
    with every wrong text. Only they decide how the measures, such as noise levels, are weighted.
    """
    scores = np.full(len(losses), WORST_SCORE)
    is_finite = np.isfinite(losses).all(axis=(1, 2))
    if is_finite.any():
        right, wrong = losses[is_finite, :, 0], losses[is_finite, :, 1:]
        typical = wrong.mean(axis=2)
        deviations = np.abs(_ratio(wrong, typical[..., None]) - 1)
        if is_complete is not None and is_complete[is_finite].any():
            deviations = deviations[is_complete[is_finite]]
        luck = deviations.mean(axis=(0, 2))
        # A measure that no text changes says nothing.
        weights = np.where(luck > _ROUNDING, 1 / np.maximum(luck, _ROUNDING), _ROUNDING)
        scores[is_finite] = np.average(_ratio(right, typical), axis=1, weights=weights)
    return scores.round(_DIGITS)


def in_doubt(cheap_scores: NDArray[np.float64]) -> NDArray[np.bool_]:
    """Return which clips scored badly enough against one wrong transcript to be tried against more of them."""
    median = np.median(cheap_scores)
    is_in_doubt = cheap_scores > median + _DOUBT_FROM * (SCORE_OF_A_WRONG_TEXT - median)
    is_in_doubt[np.argsort(-cheap_scores, kind="stable")[:_FEWEST_IN_DOUBT]] = True
    return is_in_doubt


def _ratio(loss: NDArray[np.float64], other: NDArray[np.float64]) -> NDArray[np.float64]:
    """Return loss / other where that is at most 1, and 2 - other / loss above. Negative losses keep their order too."""
    scale = np.maximum(np.maximum(np.abs(loss), np.abs(other)), 1e-12)
    return np.clip(1 + (loss - other) / scale, 0, WORST_SCORE)


class ChunkScorer:
    """Reads a corpus's clips, and scores how well their transcripts fit, with a checkpoint's EMA weights."""

    def __init__(
        self,
        checkpoint: Checkpoint,
        corpus: AuditedCorpus,
        device: torch.device,
        precision: str = "fp32",
        version: int = FORMAT_VERSION,
    ) -> None:
        self._corpus, self._method, self.device = corpus, _METHODS[version], device
        model = in_precision(trained_model(checkpoint, device), precision)
        if not isinstance(model, TextProbed):
            raise UserError(f"{checkpoint.path} is of a model that reads no text. Audit with a text-to-speech run.")
        self._model, inputs = model, inputs_of(type(model)) | {"tokens"}
        self._collate = collator(model.setup, inputs, device)
        features = FeatureChoice.of(corpus.sources, checkpoint.recipe.data, inputs, model.setup.features)
        spans = SpanReader(corpus.sources, checkpoint.recipe.data, features.indexes)
        self._reader = ClipReader(spans, Tokenizer.of(checkpoint), model.setup.mel.sample_rate, inputs, features)
        # A batch is no larger than a micro-batch of the run itself, which is known to fit.
        seconds = min(checkpoint.recipe.train.micro_batch_seconds, checkpoint.recipe.data.batch_seconds)
        self._packer = Packer(1000 * seconds, self._model.packs_clips)

    def read(self, source: int, rows: NDArray[np.intp]) -> list[AuditedClip]:
        """Read and decode some clips of one source. Several threads may do so at once."""
        sampled = SampledClips.of(self._corpus.sources, source, rows)
        clips = self._reader.read_whole(sampled)
        if not self._corpus.is_training_data:
            clips = [dataclasses.replace(clip, speaker=0) for clip in clips]
        held_out = self._corpus.sources[source].index["held_out"][rows].tolist()
        return list(map(AuditedClip, clips, sampled.milliseconds.tolist(), held_out))

    @torch.no_grad()
    def score(self, chunk: Sequence[AuditedClip]) -> list[ScoredClip]:
        """Score how well the transcripts of a chunk of clips fit their audio, and return the clips worst first.

        The wrong texts, the batches and the clips that get a second pass follow from the chunk alone, so any rank gets
        the same.
        """
        chunk = sorted(chunk, key=lambda audited: -audited.milliseconds)
        decoder, aligner, is_complete = self._losses(chunk)
        decoder_scores = scores_of(decoder, is_complete).tolist()
        scores, aligner_scores = decoder_scores, [None] * len(chunk)
        if aligner is not None:
            scores = scores_of(np.concatenate([decoder, aligner], axis=1), is_complete).tolist()
            aligner_scores = scores_of(aligner).tolist()
        scored = []
        for index, (clip, milliseconds, is_held_out) in enumerate(chunk):
            figures = scores[index], decoder_scores[index], aligner_scores[index]
            scored.append(ScoredClip(*figures, clip.corpus, clip.source, clip.text, milliseconds / 1000, is_held_out))
        return sorted(scored, key=lambda clip: -clip.score)

    def _losses(
        self, chunk: Sequence[AuditedClip]
    ) -> tuple[NDArray[np.float64], NDArray[np.float64] | None, NDArray[np.bool_]]:
        """Return the decoder's losses, the aligner's if there is one, and which clips got every wrong text.

        The losses have the shape (clips, measures, texts). For a clip that got only one wrong text, that loss is
        repeated.
        """
        wrong_texts = WrongTexts.by_tokens([Transcript.of(audited.clip) for audited in chunk])
        cheap, aligned = [], []
        for by_text in self._batches(chunk, wrong_texts):
            cheap.append(self._decoder_losses([by_text[text] for text in _CHEAP_TEXTS]))
            if (errors := self._aligner_losses(by_text)) is not None:
                aligned.append(errors)
        cheap_losses = _on_host(cheap)
        is_complete = np.ones(len(chunk), bool)
        if self._method.has_cheap_pass:
            is_complete = in_doubt(scores_of(cheap_losses))
        doubted = [chunk[index] for index in np.flatnonzero(is_complete).tolist()]
        further = np.repeat(cheap_losses[:, :, 1:], len(_FURTHER_TEXTS), axis=2)
        further[is_complete] = _on_host(
            [
                self._decoder_losses([by_text[text] for text in _FURTHER_TEXTS])
                for by_text in self._batches(doubted, wrong_texts)
            ]
        )
        return np.concatenate([cheap_losses, further], axis=2), _on_host(aligned) if aligned else None, is_complete

    def _batches(self, clips: Sequence[AuditedClip], wrong_texts: WrongTexts) -> Iterator[list[Batch]]:
        """Cut clips, sorted from long to short, into batches. Yield each with its own texts and with wrong ones."""
        milliseconds = np.array([audited.milliseconds for audited in clips], np.int64)
        for cut in self._packer.pack(milliseconds, self._packer.count(milliseconds)):
            batch = self._collate([audited.clip for audited in clips[cut]])
            transcripts = [Transcript.of(clip) for clip in batch.clips]
            by_text = [batch]
            for text in _ALL_TEXTS[1:]:
                by_text.append(batch.with_texts([wrong_texts.fitted(clip, text - 1) for clip in transcripts]))
            yield by_text

    def _decoder_losses(self, by_text: Sequence[Batch]) -> torch.Tensor:
        """Return the decoder's losses as (clips, noise levels, texts). Every text gets the same noise."""
        draws = by_text[0].draws("probe")
        by_level = [
            torch.stack([self._model.text_fit(batch, draws, noise) for batch in by_text], dim=1)
            for noise in self._method.noise_levels
        ]
        return torch.stack(by_level, dim=1)

    def _aligner_losses(self, by_text: Sequence[Batch]) -> torch.Tensor | None:
        """Return the aligner's errors as (clips, 1, texts), or None for a model without an aligner."""
        errors = []
        for batch in by_text:
            if (alignment := self._model.align(batch)) is None:
                return None
            errors.append(alignment.error)
        return torch.stack(errors, dim=1)[:, None]


def _on_host(batches: list[torch.Tensor]) -> NDArray[np.float64]:
    """Join the batches' losses. A GPU is waited for once, and not after each batch."""
    return torch.cat(batches).cpu().double().numpy()
