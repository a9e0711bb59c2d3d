"""Writing the results of `tts-ds audit`: ranking.tsv, JSON, and the list of clips whose transcripts are suspect.

No file is ever replaced here, since someone may have edited it or be training with it. data/sampling/exclusion.py has
the list's format.
"""

import csv
import filecmp
import json
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count, islice, takewhile
from pathlib import Path
from typing import Any, TextIO

from tts_ds.audit.corpus import AuditedCorpus
from tts_ds.audit.options import Options
from tts_ds.audit.scoring import SCORE_OF_A_WRONG_TEXT
from tts_ds.audit.store import AuditFolder, ScoredClip, score_in, temporary_for
from tts_ds.data.prepare.skipped import as_text
from tts_ds.data.sampling.exclusion import write_exclusions
from tts_ds.utils import files


@dataclass(frozen=True)
class SuspectCut:
    """The point at which the ranking of clips is cut into those with suspect transcripts and the rest."""

    # The number of suspects, counted from the worst clip.
    suspects: int
    # What the suspects have in common, as the end of a sentence.
    rule: str


def choose_cut(store: AuditFolder, clips: int, options: Options) -> SuspectCut:
    """Choose how many of the worst-ranked clips count as having suspect transcripts.

    Unless the options say, the cut is halfway from the median score to the score of a wrong text.
    """
    if options.worst_percent is not None:
        return SuspectCut(round(clips * options.worst_percent / 100), f"are the worst {options.worst_percent:g}%")
    above, reason = options.above, ""
    if above is None:
        median = next(islice(_scores(store), clips // 2, None), SCORE_OF_A_WRONG_TEXT)
        above = round((median + SCORE_OF_A_WRONG_TEXT) / 2, 4)
        reason = f", halfway from the median ({median:.4f}) to the score of a wrong text (1)"
    suspects = sum(1 for _ in takewhile(lambda score: score > above, _scores(store)))
    return SuspectCut(suspects, f"score above {above:g}{reason}")


def write_table(store: AuditFolder) -> Path:
    """Write ranking.tsv unless it exists, and return its path."""
    path = store.path / "ranking.tsv"
    if not path.exists():
        with temporary_for(path) as temporary:
            # Without a byte order mark, Excel takes UTF-8 for a legacy code page.
            with temporary.open("w", encoding="utf-8-sig", newline="") as file:
                writer = csv.writer(file, delimiter="\t", lineterminator="\n")
                writer.writerow(["rank", *ScoredClip._fields])
                for rank, clip in enumerate(store.ranked_clips(), 1):
                    writer.writerow([rank, *(as_text(cell) if isinstance(cell, str) else cell for cell in clip)])
            files.publish(temporary, path)
    return path


def write_suspects(store: AuditFolder, corpus: AuditedCorpus, cut: SuspectCut) -> Path:
    """Write the list of clips with suspect transcripts under the first free name, and return its path.

    An existing file with the same content is used again.
    """
    worst = islice(store.ranked_clips(), cut.suspects)
    entries = ((clip.corpus if corpus.has_named_sources else None, clip.source) for clip in worst)
    notes = [
        f"{cut.suspects} of {corpus.clips} clips {cut.rule}, with {store.manifest.checkpoint}. The worst comes first.",
        "Delete the line of any clip that is right, and train with data.exclude=THIS_FILE.",
    ]
    if corpus.sample:
        notes.insert(1, f"Only a sample of the corpus's {corpus.stored_clips} clips was ranked.")
    names = (store.path / ("suspects.txt" if number == 1 else f"suspects-{number}.txt") for number in count(1))
    with temporary_for(store.path / "suspects.txt") as temporary:
        write_exclusions(temporary, entries, notes)
        path = next(path for path in names if not path.exists() or filecmp.cmp(path, temporary, shallow=False))
        if not path.exists():
            files.publish(temporary, path)
    return path


def print_json(store: AuditFolder, cut: SuspectCut, summary: dict[str, Any], out: TextIO) -> None:
    """Print the summary and all ranked clips as one JSON object, without holding the clips in memory."""
    out.write(json.dumps(summary).removesuffix("}") + ', "clips": [')
    for index, clip in enumerate(store.ranked_clips()):
        if index:
            out.write(", ")
        out.write(json.dumps({**clip._asdict(), "suspect": index < cut.suspects}))
    out.write("]}\n")


def _scores(store: AuditFolder) -> Iterator[float]:
    with store.reading(), store.ranked.open("rb") as file:
        yield from map(score_in, file)
