"""Judging a text against speech: whether asides such as bracketed notes are spoken, and whether a word differs.

A text is aligned to the emissions of a CTC model. In each frame, its path loses some log-probability against the
likeliest letter there. A wrong short word differs from the spoken one by a letter or two, and so loses no more than a
name that the model misspells. The loss that a word is allowed therefore grows with its length.
benchmarks/quality/wrong_words.py measures what these limits keep and catch.
"""

import re
from collections.abc import Callable, Collection
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from tts_ds.audio.torchaudio_ops import forced_align
from tts_ds.segment.texts import roman
from tts_ds.segment.texts.aligner import Alphabet
from tts_ds.text.comparison.words import UNSPACED
from tts_ds.text.spoken.numerals import primary_of

# A word may lose this many nats if it is short, and as many again for each further letter.
_NATS_A_LETTER, _SHORT_WORD = 5.0, 3
# No run of frames of about a word's length may lose more nats than this.
_MOST_NATS, _JUDGED_FRAMES = 35.0, 20
# The speech must favour or reject an optional span by this many nats.
_LEAST_MARGIN = 3.0
_MOST_ROUNDS = 4
_HAS_UNSPACED_LETTER = re.compile(f"[{UNSPACED}]")


class Fit(NamedTuple):
    """How well a text fits some speech, and which of its asides, such as bracketed notes, are spoken."""

    # It is 1 where the text is just what was heard, and falls to 0 where a word loses all that it is allowed.
    score: float
    # The optional spans that are spoken.
    said: frozenset[int]


@dataclass(frozen=True)
class _Path:
    """The best alignment of one spelling of a text to the frames."""

    words: list[list[int]]
    # The id in each frame, and the nats lost there.
    ids: NDArray[np.intp]
    losses: NDArray[np.float32]


class Fitter:
    """Judges how well texts fit one phrase of speech, from a CTC model's (frames, ids) log-probabilities."""

    def __init__(self, alphabet: Alphabet, emissions: Tensor, language: str) -> None:
        self._alphabet, self._language = alphabet, language
        best = emissions.max(1)
        self._best_ids, self._best_scores = best.indices.numpy(), best.values
        self._emissions = emissions.clone()
        if alphabet.space is not None:
            # Where words part is spelling, and not speech.
            self._emissions[:, alphabet.blank] = emissions[:, [alphabet.blank, alphabet.space]].amax(1)
        for ids in alphabet.accent_groups:
            # An accent is often spelling too, as in "a" and "à", or "все" for "всё".
            self._emissions[:, ids] = emissions[:, ids].amax(1, keepdim=True)
        self._paths: dict[str, _Path | None] = {}

    def fit(self, text_with: Callable[[frozenset[int]], str], choices: Collection[int], guess: frozenset[int]) -> Fit:
        """Choose which spans that may be unspoken, such as bracketed notes, are heard, and score the resulting text.

        `text_with` gives the text with a set of spans. Starting from `guess`, each span of `choices` is put in or left
        out for as long as that fits better. If the speech leaves one of them open, the score is 0.
        """
        said, is_clear = guess, False
        for _ in range(_MOST_ROUNDS):
            before, is_clear = said, True
            for span in choices:
                text, other_text = text_with(said), text_with(said ^ {span})
                if self._spelling(text) == self._spelling(other_text):
                    continue
                loss, other_loss = self._loss(text), self._loss(other_text)
                if other_loss < loss:
                    said ^= {span}
                is_clear = is_clear and abs(other_loss - loss) >= _LEAST_MARGIN
            if said == before:
                break
        score = self._score(text_with(said), has_omission=not said.issuperset(choices))
        return Fit(score if is_clear else 0.0, said)

    def _spelling(self, text: str) -> list[int]:
        return self._alphabet.spell(text, self._language)

    def _loss(self, text: str) -> float:
        path = self._best_path(text)
        return float(path.losses.sum()) if path else float("inf")

    def _best_path(self, text: str) -> _Path | None:
        """Return the CTC path of the text's reading that fits best.

        For "i.e.", that may be "that is" or the letters.
        """
        if text not in self._paths:
            readings = [text, *roman.readings(text, self._language)]
            spellings = [self._alphabet.spell_words(reading, self._language) for reading in readings]
            languages: list[str | None] = [None]
            if primary_of(self._language) == "en":
                # Readers anywhere may say "two hundred and four", or leave out the "and".
                languages += ["en-US", "en-GB"]
            for language in languages:
                if (spelling := self._alphabet.spell_words(text, language)) not in spellings:
                    spellings.append(spelling)
            paths = filter(None, map(self._aligned, spellings))
            self._paths[text] = min(paths, key=lambda path: float(path.losses.sum()), default=None)
        return self._paths[text]

    def _aligned(self, words: list[list[int]]) -> _Path | None:
        """Return the best CTC alignment of the words' letters with the speech, or None if there is none."""
        ids, blank = [id_ for word in words for id_ in word], self._alphabet.blank
        repeats = sum(one == other for one, other in pairwise(ids))
        if blank in ids or len(ids) + repeats > len(self._emissions):
            return None
        if ids:
            paths, scores = forced_align(self._emissions[None].contiguous(), torch.tensor([ids]), blank=blank)
        else:
            paths, scores = torch.full((1, len(self._emissions)), blank), self._emissions[None, :, blank]
        return _Path(words, paths[0].numpy(), (self._best_scores - scores[0]).numpy())

    def _score(self, text: str, has_omission: bool) -> float:
        path = self._best_path(text)
        if path is None or not path.words:
            return 0.0
        worst = float(np.convolve(path.losses, np.ones(_JUDGED_FRAMES)).max()) / _MOST_NATS
        letters, losses = self._losses_by_word(path, self._alphabet.spell_words(text, None))
        shares = losses / (_NATS_A_LETTER * np.maximum(1, letters - _SHORT_WORD + 1))
        if self._alphabet.space is not None and not _HAS_UNSPACED_LETTER.search(text):
            worst = max(worst, shares.max())
        elif has_omission:
            # Without spaces, a word's length is not known. But no speech may be left where a span was taken out.
            worst = max(worst, shares[letters == 0].max(initial=0))
        return float(max(0.0, 1 - worst))

    def _losses_by_word(self, path: _Path, written: list[list[int]]) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        """Return for each group of frames its word's length in letters, and the nats lost against greedy CTC.

        A group is a word of the text with the heard words that overlap it, and is as long as the longer of the two. A
        heard word that the text lacks is a group of no length, and so is each frame between words. A word that is not
        among the `written` ones counts as endlessly long: it is the normaliser's reading of a number, which the reader
        may inflect in another way.
        """
        alphabet = self._alphabet
        is_letter = path.ids != alphabet.blank
        opens_letter = is_letter & (np.diff(path.ids, prepend=alphabet.blank) != 0)
        word_of_letter = np.repeat(np.arange(len(path.words)), [len(word) for word in path.words])
        text_frames = np.flatnonzero(is_letter)
        text_words = word_of_letter[np.cumsum(opens_letter)[text_frames] - 1]

        is_heard = np.isin(self._best_ids, list(alphabet.letters))
        heard_frames = np.flatnonzero(is_heard)
        heard_words = np.cumsum(self._best_ids == alphabet.space)[heard_frames]
        if any(_HAS_UNSPACED_LETTER.match(alphabet.letters[id_]) for id_ in self._best_ids[heard_frames]):
            heard_words = heard_frames

        continues_word = np.zeros(len(path.ids), bool)
        for frames, words in ((text_frames, text_words), (heard_frames, heard_words)):
            for index in np.flatnonzero(np.diff(words) == 0):
                continues_word[frames[index] + 1 : frames[index + 1] + 1] = True
        groups = np.cumsum(~continues_word)
        weights = np.zeros(len(groups))
        weights[opens_letter] = np.array([1 if word in written else np.inf for word in path.words])[word_of_letter]
        letters = np.bincount(groups, weights)
        heard_letters = np.bincount(groups, is_heard & (np.diff(self._best_ids, prepend=alphabet.blank) != 0))
        lengths = np.where(letters > 0, np.maximum(letters, heard_letters), 0)
        return lengths.astype(np.float64), np.bincount(groups, path.losses).astype(np.float64)
