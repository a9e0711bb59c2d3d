"""A first pass over a corpus's list of clips, reading no audio.

It finds a broken list before hours go into its audio.
"""

import dataclasses
import hashlib
from collections.abc import Iterable
from dataclasses import dataclass

from tqdm import tqdm

from tts_ds.data.corpus import Corpus, Entry
from tts_ds.data.prepare import reading
from tts_ds.data.prepare.skipped import FIND_AUDIO
from tts_ds.data.prepare.splits import HOW_TO_KEEP, Splits
from tts_ds.errors import UserError
from tts_ds.utils.console import log

_SAMPLED_ENTRIES = 256
_MOST_UNUSED_COLUMNS = 40


@dataclass(frozen=True)
class Survey:
    """The facts that a first pass over a corpus's list has shown."""

    entries: int
    # A few hundred entries, evenly spread over the list.
    sample: list[Entry]
    digest: str
    has_several_speakers: bool
    reading: str
    splits: Splits

    def check_audio_is_there(self, corpus: Corpus) -> None:
        """Raise UserError if over a fifth of the clips sampled from a long list have no audio file.

        A short list, or a closer case, is judged by the exact count when the shards are merged.
        """
        named = [entry for entry in self.sample if not (entry.problem or entry.packed)]
        if self.entries == len(self.sample) or len(named) < _SAMPLED_ENTRIES / 2:
            return
        missing = [entry for entry in named if not entry.find_audio()]
        if len(missing) > len(named) / 5:
            raise UserError(
                f"Of {len(named)} clips from all over {corpus.path}, {len(missing)} have no audio file "
                f"(missing_audio), such as {missing[0].audio[:200]!r} in {missing[0].folder}. {FIND_AUDIO} "
                "To go on without them, add --allow-skipped."
            )


def survey(corpus: Corpus, entries: Iterable[Entry], all_splits: bool = False) -> Survey:
    """Go once through the corpus's `entries`, and return what was learnt. Raise UserError if there are none."""
    splits = Splits(corpus)
    sample: list[Entry] = []
    count, stride, shown, columns = 0, 1, None, None
    digest, speakers, unused = hashlib.blake2b(digest_size=8), set[str](), dict[str, None]()
    for count, entry in enumerate(tqdm(entries, "read the list", unit="row", disable=None, delay=2), 1):
        digest.update(ascii(_identity(entry)).encode())
        if not all_splits:
            splits.observe(entry)
        if len(speakers) < 2 and not entry.problem:
            speakers.add(entry.speaker)
        if shown is None and entry.text and not entry.problem:
            shown = entry
        if entry.columns and entry.columns is not columns and len(unused) < _MOST_UNUSED_COLUMNS:
            columns = entry.columns
            unused |= dict.fromkeys(columns.unused[:_MOST_UNUSED_COLUMNS])
        # Odd strides, so that a list that alternates between two sources shows both.
        if (count - 1) % stride == 0:
            sample.append(entry)
        if len(sample) == 3 * _SAMPLED_ENTRIES:
            sample, stride = sample[::3], stride * 3
    if not count:
        raise UserError(f"{corpus.path} lists no clips. Add a line for each, with its audio file and its text.")
    if splits.leaves_clips_out:
        log.info(f"The dev and test splits of {corpus.path} are left out. {HOW_TO_KEEP}")
        # Shards that were finished with those clips in them must not be continued without.
        digest.update(b"without dev and test")
        sample = [splits.marked(entry) for entry in sample]
        shown = next((entry for entry in sample if entry.text and not entry.problem), shown)
    described = reading.of_entry(shown or sample[0], unused)
    return Survey(count, sample, digest.hexdigest(), len(speakers) > 1, described, splits)


def _identity(entry: Entry) -> tuple[object, ...]:
    """Return the fields of a corpus entry that go into the hash which tells whether its list has changed.

    Folders are left out, as they depend on where the command is typed.
    """
    where = (entry.line, entry.origin, entry.within, entry.audio, entry.packed and entry.packed.source)
    segment = entry.segment and dataclasses.astuple(entry.segment)
    return *where, segment, entry.text, entry.speaker, entry.language, entry.quality, entry.problem
