"""A first pass over the list alone. It finds a broken list before hours go into its audio."""

from collections import Counter
from contextlib import suppress
from dataclasses import dataclass

from tqdm import tqdm

from tts_ds.audio.decode import AudioError, stated_sample_rate
from tts_ds.data.corpus import Corpus, Entry
from tts_ds.data.prepare.options import HIGHEST_RATE, LOWEST_RATE
from tts_ds.errors import UserError

_SAMPLED_ENTRIES = 256
_RATE_WHEN_UNKNOWN = 24_000


@dataclass(frozen=True)
class Survey:
    entries: int
    # Evenly spread over the list.
    sample: list[Entry]

    def commonest_rate(self) -> int:
        """The higher of two that tie."""
        rates: Counter[int] = Counter()
        for entry in self.sample:
            if found := entry.find_audio():
                with suppress(AudioError):
                    rates[stated_sample_rate(found[1])] += 1
        usable = [rate for rate in rates if LOWEST_RATE <= rate <= HIGHEST_RATE]
        return max(usable, key=lambda rate: (rates[rate], rate), default=_RATE_WHEN_UNKNOWN)


def survey(corpus: Corpus) -> Survey:
    sample: list[Entry] = []
    count, stride = 0, 1
    for count, entry in enumerate(tqdm(corpus.entries(), "read the list", unit="row", disable=None, delay=2), 1):
        # Odd strides, so that a list that alternates between two sources shows both.
        if (count - 1) % stride == 0:
            sample.append(entry)
        if len(sample) == 3 * _SAMPLED_ENTRIES:
            sample, stride = sample[::3], stride * 3
    if not count:
        raise UserError(f"{corpus.path} lists no clips. Add a line for each, with its audio file and its text.")
    return Survey(count, sample)
