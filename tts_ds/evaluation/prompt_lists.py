"""Reading the lists of the two usual tests of voice cloning, in which each text comes with a prompt.

Seed-TTS        NAME|prompt's text|prompt's audio|text, and perhaps |audio; else the recording is wavs/NAME.wav
LibriSpeech-PC  the prompt's id, seconds and text, then the same of the target, with tabs between them
"""

import csv
import re
from collections.abc import Callable, Iterator
from pathlib import Path

from tts_ds.data.corpus.entry import Entry, entry_of, names_audio
from tts_ds.data.corpus.parsing.lines import is_filler, read_head, read_lines
from tts_ds.errors import UserError
from tts_ds.evaluation.cases import ListedEntry
from tts_ds.text.comparison.words import plain, words_of

_UTTERANCE = re.compile(r"(\d+)-(\d+)-\d+")
_AUDIO_COLUMN = re.compile(r"(^|[|\t;,])\W*(audio|wav|path|file)\w*\W*($|[|\t;,])", re.IGNORECASE)
_SEPARATORS = ("|", "\t", ";", ",")
_LIBRISPEECH_FOLDERS = (".", "test-clean", "LibriSpeech/test-clean", "../test-clean", "../LibriSpeech/test-clean")
# The prompt's audio, the prompt's text, the target's audio and the target's text.
_Row = tuple[str, str, str, str]
_Parser = Callable[[list[str]], _Row | None]


def prompt_list(path: Path, encoding: str | None) -> Iterator[ListedEntry] | None:
    """Return the clips of a list with prompts, or of a folder's meta.lst. Return None if the path is neither."""
    path = path / "meta.lst" if path.is_dir() else path
    if not path.is_file():
        return None
    try:
        head = [line for _, line in read_head(path, encoding)]
    except UserError:
        if path.suffix.lower() == ".lst":
            raise
        return None
    for parse in (_seed_tts, _librispeech_pc):
        for separator in _SEPARATORS:
            rows = [row for line in head if (row := _row(line, separator, parse))]
            if rows and (parse is _librispeech_pc or path.suffix.lower() == ".lst" or _has_prompts(rows, head)):
                folder = path.parent if parse is _seed_tts else _librispeech_folder(path, rows)
                return _entries(path, encoding, folder, separator, parse)
    return None


def _has_prompts(rows: list[_Row], head: list[str]) -> bool:
    """Tell a Seed-TTS list from a table of id, speaker, audio and text, which has the same shape.

    Such a table has a header, or short names where the prompts' texts would be.
    """
    is_headed = _AUDIO_COLUMN.search(head[0])
    return not is_headed and 2 * sum(len(words_of(plain(row[1]))) > 3 for row in rows) > len(rows)


def _entries(path: Path, encoding: str | None, folder: Path, separator: str, parse: _Parser) -> Iterator[ListedEntry]:
    for number, line in read_lines(path, encoding):
        if row := _row(line, separator, parse):
            prompt = entry_of(number, folder, {"audio": row[0], "text": row[1]})
            yield ListedEntry(entry_of(number, folder, {"audio": row[2], "text": row[3]}), prompt)
        elif not is_filler(line) and not line.lstrip().startswith("#"):
            yield ListedEntry(Entry(number, folder, "", "", problem="its columns are not those of the other lines"))


def _row(line: str, separator: str, parse: _Parser) -> _Row | None:
    """Split a line into cells and parse them. Return None if it is not a row of that kind of list."""
    line = line.rstrip("\x1a")
    try:
        # The published lists quote nothing. A spreadsheet does, and only it would use these two separators.
        cells = next(csv.reader([line], delimiter=separator), []) if separator in ";," else line.split(separator)
    except csv.Error:
        return None
    cells = [_unquoted(cell.strip()) if separator in "|\t" else cell.strip() for cell in cells]
    while cells and not cells[-1]:
        cells.pop()
    return parse(cells)


def _unquoted(cell: str) -> str:
    return cell[1:-1].replace('""', '"') if re.fullmatch(r'"([^"]|"")*"', cell) else cell


def _seed_tts(cells: list[str]) -> _Row | None:
    is_audio = [names_audio(cell) for cell in cells[1:]]
    if is_audio not in ([False, True, False], [False, True, False, True]):
        return None
    name, prompt_text, prompt, text, *audio = cells
    return prompt, prompt_text, audio[0] if audio else f"wavs/{name.removesuffix('.wav')}.wav", text


def _librispeech_pc(cells: list[str]) -> _Row | None:
    if len(cells) != 6 or not all(_UTTERANCE.fullmatch(cell) for cell in cells[::3]):
        return None
    prompt, target = (_UTTERANCE.sub(r"\1/\2/\g<0>.flac", cell) for cell in cells[::3])
    return prompt, cells[2], target, cells[5]


def _librispeech_folder(path: Path, rows: list[_Row]) -> Path:
    """Find LibriSpeech's test-clean folder near the list."""
    for folder in (path.parent / name for name in _LIBRISPEECH_FOLDERS):
        if any((folder / row[0]).is_file() for row in rows):
            return folder
    raise UserError(
        f"{path} is a LibriSpeech-PC list, but its audio is not beside it: there is no test-clean/{rows[0][0]}. "
        "Put the list next to LibriSpeech's test-clean folder, or link that folder there."
    )
