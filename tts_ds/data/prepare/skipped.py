"""Clips that are left out, and their list: `skipped.tsv`, with the columns line, reason, source and detail."""

import csv
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from tts_ds.console import warn
from tts_ds.errors import UserError

SKIPPED_FILE = "skipped.tsv"
TRUNCATED_TAR = "truncated_tar"

_FIXES = {
    "malformed_row": "Mend those rows as their details say, or check the list's separator and column names.",
    "missing_audio": "Paths must be absolute, or relative to the list's folder.",
    "empty_text": "Check that the list's text column is filled in.",
    "too_short": "Lower --min-seconds.",
    "too_long": "Cut the recordings into sentences, or raise --max-seconds.",
    "more_tokens_than_frames": "Check that each text belongs to its audio.",
    "duplicate_audio": "List each recording once.",
    "unpaired_member": "KEY.mp3 must lie next to KEY.json or KEY.txt: pack with `tar --sort=name`, or unpack the tar.",
    "malformed_clip": "Each clip needs a KEY.json with a `text`, or a KEY.txt in UTF-8.",
    TRUNCATED_TAR: "Copy the tars again.",
}


class Skip(NamedTuple):
    line: int
    reason: str
    source: str
    detail: str


class SkipList:
    """Writes skipped clips to their file as they come, and keeps only counts and an example of each reason."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.counts: Counter[str] = Counter()
        self._examples: dict[str, Skip] = {}
        path.write_text("\t".join(Skip._fields) + "\n", encoding="utf-8")

    def add(self, skips: Iterable[Skip]) -> None:
        with self.path.open("a", encoding="utf-8", errors="backslashreplace", newline="") as file:
            writer = csv.writer(file, delimiter="\t", lineterminator="\n")
            for skip in sorted(skips):
                self.counts[skip.reason] += 1
                self._examples.setdefault(skip.reason, skip)
                if skip.reason == TRUNCATED_TAR:
                    warn(f"{skip.source} is damaged: {skip.detail}. The clips before that are kept.")
                writer.writerow([skip.line, skip.reason, as_text(skip.source), as_text(skip.detail)])

    def failure(self, kept: int, listed_in: Path) -> UserError | None:
        """The error to end with, if most clips were skipped."""
        if not kept and not self.counts:
            return UserError("The tars hold no clips. Each needs an audio member, with a KEY.json or a KEY.txt.")
        if self.counts.total() <= kept:
            return None
        reasons = self.counts.most_common()
        example = self._examples[reasons[0][0]]
        place = f"Line {example.line}" + (f" ({example.source[:200]!r})" if example.source else "")
        return UserError(
            f"{self.counts.total()} of {self.counts.total() + kept} clips were skipped "
            f"({', '.join(f'{count} {reason}' for reason, count in reasons)}), so no shards were made. "
            f"{place}: {example.detail}. {_FIXES.get(example.reason, 'Check that the audio files play.')} "
            f"All are listed in {listed_in}."
        )


def as_text(cell: str) -> str:
    """On one line, with no terminal codes, and never a formula to a spreadsheet."""
    if not cell.isprintable():
        cell = "".join(symbol if symbol.isprintable() else " " for symbol in cell)
    cell = cell.strip()
    return f"'{cell}" if cell.startswith(("=", "+", "-", "@")) else cell
