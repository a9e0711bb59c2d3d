"""A first pass over the list alone. It finds a broken list before hours go into its audio."""

from collections import Counter
from contextlib import suppress
from dataclasses import dataclass

from tqdm import tqdm

from tts_ds.audio.decode import AudioError, stated_sample_rate
from tts_ds.console import say
from tts_ds.data.corpus import Corpus, Entry
from tts_ds.data.corpus.folders import split_of
from tts_ds.data.prepare.options import HIGHEST_RATE, LOWEST_RATE
from tts_ds.errors import UserError

_SAMPLED_ENTRIES = 256
_SAMPLED_PACKED_ENTRIES = 16
_RATE_WHEN_UNKNOWN = 24_000


@dataclass(frozen=True)
class Survey:
    entries: int
    # Evenly spread over the list.
    sample: list[Entry]

    def commonest_rate(self) -> int:
        """The higher of two that tie."""
        rates: Counter[int] = Counter()
        # Reaching one packed clip can mean reading a hundred, so fewer of them are asked.
        stride = len(self.sample) // _SAMPLED_PACKED_ENTRIES | 1 if self.sample[0].packed else 1
        for entry in self.sample[::stride]:
            with suppress(AudioError):
                if not entry.problem and (found := entry.open_audio()):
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
    splits = {split_of(entry.place) for entry in sample}
    if "train" in splits and (others := sorted(splits - {"train", ""})):
        say(f"{corpus.path} is read whole, {' and '.join(others)} included. To leave those out, give the train part.")
    return Survey(count, sample)
