"""Choosing the validation clips, and the texts that a tokenizer learns from.

Each clip draws a ticket from its audio alone, and the lowest tickets win. So the choice does not depend on the
order of the list or the size of the shards. A speaker draws one from its name.
"""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tts_ds.data.prepare.options import PrepareOptions
from tts_ds.data.prepare.part import Label, Part
from tts_ds.errors import UserError
from tts_ds.utils.console import log
from tts_ds.utils.rng import hashed, key_of

_ONE_IN = 16
_MOST_BY_DEFAULT = 256
# By default a rare language gets up to this many, where the draw would give it fewer.
_OF_EACH_LANGUAGE = 32
_SAMPLED_TEXTS = 50_000


class OneSpeakerError(UserError):
    pass


@dataclass(frozen=True)
class Draw:
    # Both sorted.
    validation_draws: NDArray[np.uint64]
    text_tickets: NDArray[np.uint64]
    speakers: frozenset[str] = frozenset()
    # Further winners, of a corpus in several languages.
    by_language: Mapping[str, NDArray[np.uint64]] = field(default_factory=dict)

    def is_held_out(self, rows: NDArray[Any], labels: Sequence[Label]) -> NDArray[np.bool_]:
        tickets = _tickets(rows)
        of_languages = np.isin(tickets, np.concatenate([tickets[:0], *self.by_language.values()]))
        return _within(tickets, self.validation_draws) | of_languages | _spoken_by(self.speakers, labels)

    def gives_text(self, rows: NDArray[Any], labels: Sequence[Label]) -> NDArray[np.bool_]:
        return _within(_tickets(rows), self.text_tickets) & ~self.is_held_out(rows, labels)


def check_speakers(speakers: int, options: PrepareOptions) -> None:
    if options.held_out_by == "speaker" and options.held_out != 0 and speakers < 2:
        raise OneSpeakerError(
            "--held-out-by speaker needs two speakers or more, and the corpus has one, or names none. "
            "Give each clip its speaker, or use --held-out-by clip."
        )


def validation_count(clips: int, wanted: int | None) -> int:
    if wanted is None:
        # Two where the corpus can spare them: a probe swaps texts between clips.
        return min(max(math.ceil(clips / _ONE_IN), 2), _MOST_BY_DEFAULT, clips // 4)
    if wanted >= clips:
        log.warning(f"--held-out {wanted} would leave none of the {clips} clips to train on. Holding out {clips - 1}.")
    return min(wanted, clips - 1)


def draw(parts: Sequence[Part], clips: int, options: PrepareOptions) -> Draw:
    wanted = validation_count(clips, options.held_out)
    if options.held_out_by == "clip" or options.held_out == 0:
        lowest = _lowest_tickets(parts, wanted + _SAMPLED_TEXTS, frozenset())
        return Draw(
            lowest[:wanted], lowest[wanted:], by_language=_by_language(parts) if options.held_out is None else {}
        )
    counts = Counter(label.speaker for part in parts for label in part.labels_and_skips()[0])
    check_speakers(len(counts), options)
    speakers = held_out_speakers(counts, wanted)
    if (taken := sum(counts[name] for name in speakers)) > 2 * wanted:
        log.warning(f"Holding out {taken:,} clips, not {wanted:,}: no speaker has fewer.")
    return Draw(np.zeros(0, np.uint64), _lowest_tickets(parts, _SAMPLED_TEXTS, speakers), speakers)


def held_out_speakers(clips: Mapping[str, int], wanted: int) -> frozenset[str]:
    """Each in turn that brings the count nearer to `wanted`, or else the smallest. Clips without a name stay."""
    names = sorted(filter(None, clips), key=lambda name: key_of("held out", name))
    chosen: list[str] = []
    for name in names:
        if clips[name] < 2 * wanted and len(chosen) < len(clips) - 1:
            chosen.append(name)
            wanted -= clips[name]
    return frozenset(chosen or [min(names, key=lambda name: clips[name])])


def _lowest_tickets(parts: Sequence[Part], count: int, but_of: frozenset[str]) -> NDArray[np.uint64]:
    lowest = np.zeros(0, np.uint64)
    for part in parts:
        rows = part.rows()[~_spoken_by(but_of, part.labels_and_skips()[0])] if but_of else part.rows()
        lowest = np.sort(np.concatenate([lowest, _tickets(rows)]), kind="stable")[:count]
    return lowest


def _by_language(parts: Sequence[Part]) -> dict[str, NDArray[np.uint64]]:
    lowest: dict[str, NDArray[np.uint64]] = {}
    clips: Counter[str] = Counter()
    for part in parts:
        tickets, languages = _tickets(part.rows()), np.array([label.language for label in part.labels_and_skips()[0]])
        for language in set(languages.tolist()):
            own = tickets[languages == language]
            lowest[language] = np.sort(np.concatenate([lowest.get(language, own[:0]), own]))[:_OF_EACH_LANGUAGE]
            clips[language] += len(own)
    return {language: own[: clips[language] // _ONE_IN] for language, own in lowest.items() if len(lowest) > 1}


def _spoken_by(speakers: frozenset[str], labels: Sequence[Label]) -> NDArray[np.bool_]:
    return np.array([label.speaker in speakers for label in labels], bool)


def _tickets(rows: NDArray[Any]) -> NDArray[np.uint64]:
    return hashed(key_of("held out"), rows["audio_hash"])


def _within(draws: NDArray[np.uint64], winners: NDArray[np.uint64]) -> NDArray[np.bool_]:
    if not len(winners):
        return np.zeros(len(draws), bool)
    return (winners[0] <= draws) & (draws <= winners[-1])
