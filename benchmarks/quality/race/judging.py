"""Judges one stop of the race, and listens no longer than it takes to know that the target is missed."""

from collections.abc import Iterator, Sequence
from typing import Any

import jiwer
import numpy as np
from numpy.typing import NDArray

from benchmarks.common import speech_test
from benchmarks.common.trials import JUDGE_BATCH
from benchmarks.quality.sentence_test import judge


def error_rate(texts: Sequence[str], speech: Iterator[NDArray[np.float32]], give_up_above: float) -> dict[str, Any]:
    """Return the word error rate, its standard error, and the number of sentences that these are from.

    That is all of them, unless the first ones alone have more errors than `give_up_above` allows for the whole.
    """
    normalize = judge().processor.tokenizer.normalize
    wanted, heard = [normalize(text) for text in texts], list[str]()
    allowed = give_up_above * sum(len(text.split()) for text in wanted)
    for first in range(0, len(texts), JUDGE_BATCH):
        waveforms = [next(speech) for _ in texts[first : first + JUDGE_BATCH]]
        heard += [normalize(text) for text in judge().transcribe(waveforms)]
        counts = jiwer.process_words(wanted[: len(heard)], heard)
        if counts.substitutions + counts.deletions + counts.insertions > allowed:
            break
    return speech_test.error_rate(wanted[: len(heard)], heard) | {"sentences": len(heard)}
