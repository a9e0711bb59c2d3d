"""Telling a corpus's format from its file or folder."""

from itertools import islice
from pathlib import Path

from tts_ds.data.corpus.formats import kaldi, side_by_side
from tts_ds.data.corpus.layouts import BY_CONTENT, BY_NAMES, LAYOUTS
from tts_ds.data.corpus.parsing.folders import TRAIN, Folder, composed, is_for_evaluation, split_of, walk, without_split
from tts_ds.data.corpus.parsing.lines import read_head
from tts_ds.data.corpus.parsing.shape import not_a_list
from tts_ds.data.corpus.roots import finds_audio, rooted
from tts_ds.errors import UserError

_LIST_SUFFIXES = (".csv", ".jsonl", ".json", ".jsonl.gz", ".tsv", ".txt", ".psv", ".list")
_NOT_LISTS = ("readme", "license", "licence")
_MOST_LISTS_TRIED = 50
_MOST_LISTS_SHOWN = 5


def layout_of_file(path: Path, encoding: str | None) -> str:
    """Return the name of a list file's corpus format, told by the file's name or by its first lines."""
    if path.name in kaldi.TABLES and path.with_name("wav.scp").is_file():
        return "kaldi"
    if layout := _by_names(Folder(path.parent, [path.name], []), encoding):
        return layout
    head = read_head(path, encoding)
    if layout := next((name for name, module in BY_CONTENT.items() if module.recognises(head)), None):
        return layout
    raise not_a_list(path, head)


def layout_of_folder(
    path: Path, layout: str | None, encoding: str | None, untranscribed: bool = False
) -> tuple[str, list[Path]]:
    """Return the name of a folder's corpus format, and the lists to read.

    No lists are returned for a format that finds its own, at any depth.
    """
    top = Folder.at(path)
    if layout in BY_NAMES:
        if any(BY_NAMES[layout].lists_in(folder, encoding) for folder in walk(path)):
            return layout, []
        raise UserError(f"{path} holds nothing in the {layout} layout. Leave out --format, or give the list's path.")
    candidates = _possible_lists(top)
    lists = [listing for listing in candidates if _is_metadata(listing)]
    if not lists and not layout and (found := _by_names(top, encoding)) and found != "side-by-side":
        return found, []
    # Published corpora have notes and tables of speakers at their top. A list is a file that leads to audio.
    lists = lists or _that_lead_to_audio(candidates, layout, encoding)
    splits = (Folder.at(path / name) for name in top.folders if split_of(name))
    lists = lists or [listing for split in splits for listing in _possible_lists(split) if _is_metadata(listing)]
    if not lists and not layout and (found := next(filter(None, (_by_names(f, encoding) for f in walk(path))), None)):
        return found, []
    if untranscribed and not (lists or layout):
        return layout_of_folder(path, "side-by-side", encoding)
    lists = _one_or_splits(path, lists or candidates)
    _refuse_evaluation_alone(top, lists)
    layouts = {layout or layout_of_file(listing, encoding) for listing in lists}
    if len(layouts) > 1:
        raise _too_many(path, lists)
    return layouts.pop(), lists


def _by_names(folder: Folder, encoding: str | None) -> str | None:
    """Return the first corpus format that knows a file of this folder by its name, or None."""
    for name, module in BY_NAMES.items():
        if side_by_side.has_pairs(folder) if module is side_by_side else module.lists_in(folder, encoding):
            return name
    return None


def _possible_lists(folder: Folder) -> list[Path]:
    """Return the folder's files that could be a list of clips, judging by their names."""
    paths = folder.ending_in(*_LIST_SUFFIXES)
    return [p for p in paths if not p.name.lower().startswith(_NOT_LISTS) and composed(p.stem) not in folder.audio]


def _is_metadata(path: Path) -> bool:
    """Return whether a file is named like metadata.csv. A metadata.json tends to describe a corpus, not to list it."""
    return path.stem.lower() == "metadata" and path.suffix.lower() != ".json"


def _that_lead_to_audio(paths: list[Path], layout: str | None, encoding: str | None) -> list[Path]:
    """Return the lists that name existing audio files, and the other splits of those lists.

    A split that is broken must be reported, and not left out.
    """
    names = {without_split(path.name) for path in paths[:_MOST_LISTS_TRIED] if _leads_to_audio(path, layout, encoding)}
    return [path for path in paths if without_split(path.name) in names]


def _leads_to_audio(path: Path, layout: str | None, encoding: str | None) -> bool:
    try:
        return finds_audio(rooted(LAYOUTS[layout or layout_of_file(path, encoding)].read(path, encoding), path))
    except UserError:
        return False


def _one_or_splits(folder: Path, lists: list[Path]) -> list[Path]:
    """Return the lists if there is only one, or if each is for another data split, such as train or dev.

    Otherwise raise UserError.
    """
    splits = {split_of(str(listing.relative_to(folder))) for listing in lists} - {""}
    if len(lists) == 1 or (lists and len(splits) == len(lists)):
        return lists
    if lists:
        raise _too_many(folder, lists)
    below = sorted(str(path) for path in islice(folder.glob("*/metadata.*"), _MOST_LISTS_SHOWN))
    fix = f"Give one of {', '.join(below)}." if below else "Add a metadata.csv with lines of audio_file|text."
    raise UserError(
        f"{folder} has no list of clips, and no text files beside its audio. {fix} For a vocoder, give `prepare` "
        "--untranscribed."
    )


def _refuse_evaluation_alone(top: Folder, lists: list[Path]) -> None:
    """Raise UserError if only lists of dev and test splits were found, and another folder seems to hold the rest."""
    names = [str(listing.relative_to(top.path)) for listing in lists]
    if not all(map(is_for_evaluation, names)):
        return
    for name in (name for name in top.folders if not is_for_evaluation(name)):
        if split_of(name) == TRAIN or any(top.path.joinpath(name).glob("metadata.*")):
            raise UserError(
                f"The only lists found in {top.path} are of dev or test splits, such as {names[0]}. "
                f"Give {top.path / name} to train on that, or a list's own path."
            )


def _too_many(folder: Path, lists: list[Path]) -> UserError:
    names = ", ".join(str(path.relative_to(folder)) for path in lists[:_MOST_LISTS_SHOWN])
    return UserError(f"{folder} has {len(lists)} files that could be its list ({names}). Give the list's own path.")
