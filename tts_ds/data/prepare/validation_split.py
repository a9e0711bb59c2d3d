"""Choosing the validation clips, and the texts that a tokenizer learns from.

An utterance is one speaker's text. All its takes and copies are held out together, or none is, so that no validation
clip has a twin in training. Each utterance draws a ticket, and the lowest tickets win. So the choice does not depend on
the order of the list or the size of the shards. A speaker draws a ticket from its name.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tts_ds.data.prepare.contents import Contents
from tts_ds.data.prepare.duplicates import DistinctPart
from tts_ds.data.prepare.options import PrepareOptions
from tts_ds.errors import UserError
from tts_ds.utils.console import log
from tts_ds.utils.rng import hashed, key_of

_ONE_IN = 16
_MOST_BY_DEFAULT = 256
# By default a rare language gets up to this many, where the draw would give it fewer.
_OF_EACH_LANGUAGE = 32
_SAMPLED_TEXTS = 50_000
# The utterances that are kept beside the wanted number, to replace those that have too many takes.
_SPARE_UTTERANCES = 4096
# An utterance with more than this fraction of the wanted clips is taken last, as it would outweigh the others.
_LARGEST_SHARE = 1 / 8
# A numeric column that `segment` writes. It is 0 where a speaker may be the same person as another.
_DISTINCT_VOICE = "distinct_voice"


class HeldOutError(UserError):
    """The options for the validation set cannot be met, and a continuation may change them."""


@dataclass(frozen=True)
class Draw:
    """The random choice of the clips that are held out for validation, and of the texts that train the tokenizer."""

    # The tickets of the utterances that are held out.
    utterances: NDArray[np.uint64]
    speakers: frozenset[str]
    # A clip gives its text to the sample if the ticket of its audio is at most this.
    highest_text_ticket: int

    def is_held_out(self, contents: Contents) -> NDArray[np.bool_]:
        return np.isin(_tickets(contents.table["utterance"]), self.utterances) | contents.is_spoken_by(self.speakers)

    def is_in_text_sample(self, rows: NDArray[Any]) -> NDArray[np.bool_]:
        return _tickets(rows["audio_hash"]) <= np.uint64(self.highest_text_ticket)


class _Candidates:
    """The utterances that lead the random draw for validation so far, by lowest hash, and how many clips each has."""

    def __init__(self, most: int) -> None:
        self._most = most
        self._tickets, self._takes = np.zeros(0, np.uint64), np.zeros(0, np.int64)
        self.clips = 0

    def add(self, tickets: NDArray[np.uint64]) -> None:
        self.clips += len(tickets)
        if len(self._tickets) == self._most:
            tickets = tickets[tickets <= self._tickets[-1]]
        distinct, indexes = np.unique(np.concatenate([self._tickets, tickets]), return_inverse=True)
        takes = np.bincount(indexes, np.concatenate([self._takes, np.ones(len(tickets))])).astype(np.int64)
        self._tickets, self._takes = distinct[: self._most], takes[: self._most]

    def winners(self, wanted: int) -> list[int]:
        """Return the hashes of the utterances to hold out, lowest first, with at most `wanted` clips between them."""
        is_large = self._takes > max(2, _LARGEST_SHARE * wanted)
        order = np.argsort(is_large, kind="stable")
        chosen = []
        for ticket, takes in zip(self._tickets[order].tolist(), self._takes[order].tolist(), strict=True):
            if takes <= wanted:
                chosen.append(ticket)
                wanted -= takes
        return chosen

    def smallest(self) -> tuple[int, int]:
        """Return the random hash of the candidate utterance that has the fewest clips, and their number."""
        index = self._takes.argmin()
        return int(self._tickets[index]), int(self._takes[index])


def check_speakers(speakers: int, options: PrepareOptions) -> None:
    """Raise HeldOutError if whole speakers are to be held out, and the corpus has fewer than two."""
    if options.held_out_by == "speaker" and options.held_out != 0 and speakers < 2:
        raise HeldOutError(
            "--held-out-by speaker needs two speakers or more, and the corpus has one, or names none. "
            "Give each clip its speaker, or use --held-out-by clip."
        )


def validation_count(clips: int, wanted: int | None) -> int:
    """Return how many of so many clips to hold out. `wanted` is the value of `--held-out`, if it was given."""
    if wanted is None:
        # Two where the corpus can spare them: a probe swaps texts between clips.
        return min(max(math.ceil(clips / _ONE_IN), 2), _MOST_BY_DEFAULT, clips // 4)
    if wanted >= clips:
        raise HeldOutError(f"--held-out {wanted} would leave none of the {clips} clips to train on. Lower it.")
    return wanted


def draw(parts: Sequence[DistinctPart], clips: int, options: PrepareOptions) -> Draw:
    """Choose the validation clips or speakers of a corpus, and the sample of its texts."""
    wanted = validation_count(clips, options.held_out)
    if options.held_out_by == "clip" or options.held_out == 0:
        utterances = _held_out_utterances(parts, wanted, is_default=options.held_out is None)
        highest = _highest_text_ticket(parts, wanted + _SAMPLED_TEXTS, frozenset())
        return Draw(np.array(utterances, np.uint64), frozenset(), highest)
    counts: Counter[str] = Counter()
    indistinct: set[str] = set()
    for part in parts:
        contents = part.contents()
        counts.update(contents.totals_by("speaker"))
        if _DISTINCT_VOICE in contents.numbers:
            doubts = contents.totals_by("speaker", contents.numbers[_DISTINCT_VOICE] == 0)
            indistinct.update(name for name, count in doubts.items() if count)
    check_speakers(len(counts), options)
    speakers = held_out_speakers(counts, wanted, indistinct)
    if (taken := sum(counts[name] for name in speakers)) > 2 * wanted:
        log.info(f"Holding out {taken:,} clips, not {wanted:,}: no speaker has fewer.")
    return Draw(np.zeros(0, np.uint64), speakers, _highest_text_ticket(parts, _SAMPLED_TEXTS, speakers))


def held_out_speakers(clips: Mapping[str, int], wanted: int, indistinct: Collection[str] = ()) -> frozenset[str]:
    """Return the speakers to hold out, given how many clips each has and how many clips are wanted.

    Each speaker in a fixed random order is taken if that brings the count nearer to `wanted`. If none is, the smallest
    is taken. Clips without a speaker are never held out, nor are `indistinct` speakers, whose voice may be another's.
    """
    names = sorted(
        (name for name in clips if name and name not in indistinct), key=lambda name: key_of("held out", name)
    )
    if not names:
        raise HeldOutError(
            "No speaker can be held out, as each may be the same person as another: `segment` could not tell them "
            "apart, or an earlier version of it named them by recording. Use --held-out-by clip, or run "
            "`tts-ds segment` again."
        )
    chosen: list[str] = []
    for name in names:
        if clips[name] < 2 * wanted and len(chosen) < len(clips) - 1:
            chosen.append(name)
            wanted -= clips[name]
    return frozenset(chosen or [min(names, key=lambda name: clips[name])])


def _held_out_utterances(parts: Sequence[DistinctPart], wanted: int, is_default: bool) -> list[int]:
    """Return the random hashes of the utterances to hold out, which have about `wanted` clips between them."""
    if not wanted:
        return []
    whole = _Candidates(wanted + _SPARE_UTTERANCES)
    by_language: defaultdict[str, _Candidates] = defaultdict(lambda: _Candidates(_SPARE_UTTERANCES))
    for part in parts:
        contents = part.contents()
        tickets = _tickets(contents.table["utterance"])
        whole.add(tickets)
        for index in np.unique(contents.table["language"]).tolist():
            by_language[contents.names["language"][index]].add(tickets[contents.table["language"] == index])
    winners = whole.winners(wanted) or _smallest_utterance(whole, wanted, is_default)
    if is_default and len(by_language) > 1:
        for of_language in by_language.values():
            winners += of_language.winners(min(_OF_EACH_LANGUAGE, of_language.clips // _ONE_IN))
    return winners


def _smallest_utterance(candidates: _Candidates, wanted: int, is_default: bool) -> list[int]:
    """Return the hash of the utterance with the fewest clips, to hold out where each has more clips than are wanted.

    By default none is returned if that would hold out over a quarter of the corpus.
    """
    ticket, takes = candidates.smallest()
    reason = f"each text is said {takes:,} times or more by its speaker, and those takes stay together"
    if is_default and takes > candidates.clips // 4:
        log.info(f"No clips are held out: {reason}.")
        return []
    if takes == candidates.clips:
        raise HeldOutError(
            "Every clip has the same text and speaker, so a validation clip would have its twin in training. "
            "Check the list's text column, or give --held-out 0. For a vocoder, empty it and add --untranscribed."
        )
    log.info(f"Holding out {takes:,} clips, not {wanted:,}: {reason}.")
    return [ticket]


def _highest_text_ticket(parts: Sequence[DistinctPart], count: int, left_out_speakers: frozenset[str]) -> int:
    """Return the random hash at or below which `count` clips lie, to sample texts. Speakers left out do not count."""
    lowest = np.zeros(0, np.uint64)
    for part in parts:
        rows = part.rows()[~part.contents().is_spoken_by(left_out_speakers)] if left_out_speakers else part.rows()
        tickets = _tickets(rows["audio_hash"])
        if len(lowest) == count:
            tickets = tickets[tickets < lowest[-1]]
        lowest = np.sort(np.concatenate([lowest, tickets]), kind="stable")[:count]
    return int(lowest[-1])


def _tickets(hashes: NDArray[np.uint64]) -> NDArray[np.uint64]:
    """Return a random-looking number for each hash, which is the same in every run of `prepare`."""
    return hashed(key_of("held out"), hashes)
