"""Clips that are left out, and their list: `skipped.tsv`, with the columns line, reason, source and detail."""

import csv
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from tts_ds.errors import UserError
from tts_ds.utils.console import log, printable

SKIPPED_FILE = "skipped.tsv"
TRUNCATED_TAR = "truncated_tar"
EVALUATION_SUBSET = "evaluation_subset"
FIND_AUDIO = "Restore the files. If the list's paths start in another folder than its own, give that as --audio-root."
_MOST_MISSING_SHARE = 0.1
_FEW_CLIPS = 2

_FIXES = {
    "malformed_row": "Fix those rows as their details say, or check the list's separator and column names.",
    "missing_audio": FIND_AUDIO,
    "changed_audio": "Its clips' times no longer hold. Run `tts-ds segment` again, and prepare into a new folder.",
    "empty_text": "Check that the list's text column is filled in. For a vocoder, add --untranscribed.",
    "too_short": "Lower --min-seconds.",
    "too_long": "Cut the recordings into sentences, or raise --max-seconds.",
    "more_tokens_than_frames": "Check that each text belongs to its audio.",
    "duplicate_audio": "List each recording once. If rows are stretches of it, name their columns start and end.",
    "unpaired_member": "KEY.mp3 must lie next to KEY.json or KEY.txt: pack with `tar --sort=name`, or unpack the tar.",
    "malformed_clip": "Each clip needs a KEY.json with a `text`, or a KEY.txt in UTF-8.",
    TRUNCATED_TAR: "Copy the tars again.",
}


class Skip(NamedTuple):
    """A clip that is left out: its line in the list, the reason's code, its audio path, and the details for people."""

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
                    log.warning(f"{skip.source} is damaged: {skip.detail}. The clips before that are kept.")
                writer.writerow([skip.line, skip.reason, as_text(skip.source), as_text(skip.detail)])

    def failure(self, kept: int, listed_in: Path, allow_skipped: bool) -> UserError | None:
        """Return the error to end with if so much was skipped that the corpus was likely misread or is incomplete.

        Otherwise return None.
        """
        if not kept and not self.counts:
            return UserError("The tars hold no clips. Each needs an audio member, with a KEY.json or a KEY.txt.")
        total, missing = kept + self.counts.total(), self.counts["missing_audio"]
        wanted = total - self.counts[EVALUATION_SUBSET]
        is_incomplete = missing * 2 >= max(wanted, 1) or missing > _FEW_CLIPS + _MOST_MISSING_SHARE * wanted
        is_doubled = self.counts["duplicate_audio"] * 2 >= max(wanted, 2 * _FEW_CLIPS)
        is_stale = self.counts["changed_audio"] > 0
        if kept and (allow_skipped or not (self.is_mostly_skipped(kept) or is_incomplete or is_doubled or is_stale)):
            return None
        # Clips that were meant to be left out are never the cause.
        reasons = sorted(self.counts.most_common(), key=lambda counted: counted[0] == EVALUATION_SUBSET)
        example = self._examples["missing_audio" if is_incomplete else reasons[0][0]]
        example = self._examples.get("changed_audio", example)
        where = f"Line {example.line}" + (f" ({example.source[:200]!r})" if example.source else "")
        how_to_go_on = " To go on without them, add --allow-skipped." if kept else ""
        return UserError(
            f"{self.counts.total()} of {total} clips were skipped "
            f"({', '.join(f'{count} {reason}' for reason, count in reasons)}), so no shards were made. "
            f"{where}: {example.detail}. {_FIXES.get(example.reason, 'Check that the audio files play.')} "
            f"All are listed in {listed_in}.{how_to_go_on}"
        )

    def is_mostly_skipped(self, kept: int) -> bool:
        return self.counts.total() - self.counts[EVALUATION_SUBSET] > kept


def as_text(cell: str) -> str:
    """Return a cell on one line and without terminal codes, in a form that a spreadsheet never takes for a formula."""
    cell = printable(cell).strip()
    return f"'{cell}" if cell.startswith(("=", "+", "-", "@")) else cell
