"""Lhotse: `cuts.jsonl.gz`, or a Shar folder of `cuts.N.jsonl.gz` with `recording.N.tar`, or `supervisions.jsonl.gz`.

Each supervision is a clip. In a cut its start counts from the cut's, and the cut's from the recording's. A list of
supervisions names its recordings by id. Those are in `recordings.jsonl.gz` beside it, which is held in memory.
"""

import math
import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from tts_ds.audio.segment import Segment
from tts_ds.data.corpus.entry import Entry, entry_of, with_segment
from tts_ds.data.corpus.formats.shar import SharMember, members_beside
from tts_ds.data.corpus.parsing.columns import plain_name, roles_by_name
from tts_ds.data.corpus.parsing.folders import Folder, is_for_evaluation
from tts_ds.data.corpus.parsing.json_lines import Record, as_strings, keys_in, read_records
from tts_ds.data.corpus.parsing.lines import Line, read_head
from tts_ds.errors import UserError

_NAME = re.compile(r"(.*[._-])?cuts([._-].*)?\.jsonl(\.gz)?", re.IGNORECASE)
_SUPERVISIONS_NAME = re.compile(r"(.*[._-])?supervisions([._-].*)?\.jsonl(\.gz)?", re.IGNORECASE)
_SUPERVISION_KEYS = {plain_name(key) for key in ("recording_id", "start", "duration")}
_RECORDING_KEYS = {plain_name(key) for key in ("sources", "sampling_rate", "num_samples")}
_ROUNDING_SECONDS = 0.01


class _UnusableError(Exception):
    """A cut cannot be made into a clip, for the reason in the message."""

    pass


def lists_in(folder: Folder, encoding: str | None) -> list[Path]:
    names = [name for name in folder.files if _NAME.fullmatch(name) or _SUPERVISIONS_NAME.fullmatch(name)]
    return [folder.path / name for name in names if f"{name}.gz" not in names]


def without_repeats(lists: list[Path], top: Path) -> list[Path]:
    """Return only Lhotse's lists of cuts where there are any, as they were made from the lists of supervisions.

    Where cuts were made only of dev and test splits, the other splits' supervisions are returned too.
    """
    cuts = [path for path in lists if _NAME.fullmatch(path.name)]
    for_training = [path for path in lists if not is_for_evaluation(str(path.relative_to(top)))]
    if not cuts:
        return lists
    return cuts if set(cuts) & set(for_training) else for_training + cuts


def recognises(head: list[Line]) -> bool:
    keys = keys_in(head)
    return "supervisions" in keys or _are_supervisions(keys) or keys >= _RECORDING_KEYS


def read(path: Path, encoding: str | None) -> Iterator[Entry]:
    keys = keys_in(read_head(path, encoding))
    if keys >= _RECORDING_KEYS:
        raise UserError(f"{path} lists Lhotse's recordings, which have no texts. Give their supervisions, or cuts.")
    cuts = _cuts_of_supervisions(path, encoding) if _are_supervisions(keys) else read_records(path, encoding)
    folder, members = path.parent, members_beside(path)
    for number, cut in cuts:
        if isinstance(cut, str):
            yield entry_of(number, folder, {"problem": cut})
            continue
        supervisions = cut.get("supervisions")
        for supervision in supervisions if supervisions and isinstance(supervisions, list) else [{}]:
            try:
                yield _entry(number, folder, cut, supervision, members)
            except _UnusableError as error:
                yield entry_of(number, folder, {"problem": str(error)})
            except (LookupError, TypeError, ValueError, AttributeError) as error:
                yield entry_of(number, folder, {"problem": f"it is not a Lhotse cut ({ascii(error)[:200]})"})


def _are_supervisions(keys: set[str]) -> bool:
    """Return whether records with these keys are Lhotse's supervisions.

    A list that names its own audio files is of another corpus format, whatever ids it has.
    """
    return keys >= _SUPERVISION_KEYS and "audio" not in roles_by_name(sorted(keys - {"id", *_SUPERVISION_KEYS}))


def _cuts_of_supervisions(path: Path, encoding: str | None) -> Iterator[tuple[int, Record | str]]:
    """Yield each supervision as a cut of its whole recording, or what is wrong with it."""
    listing = _recordings_beside(path)
    recordings = {
        str(record.get("id")): record for _, record in read_records(listing, encoding) if isinstance(record, dict)
    }
    for number, supervision in read_records(path, encoding):
        if isinstance(supervision, str):
            yield number, supervision
        elif recording := recordings.get(str(supervision.get("recording_id"))):
            whole = {"id": recording.get("id"), "start": 0, "duration": recording.get("duration")}
            yield number, whole | {"recording": recording, "supervisions": [supervision]}
        else:
            yield number, f"its recording, {ascii(supervision.get('recording_id'))[:80]}, is not in {listing.name}"


def _recordings_beside(path: Path) -> Path:
    name = re.sub("supervisions", "recordings", path.name, flags=re.IGNORECASE).removesuffix(".gz")
    folder = Folder.at(path.parent)
    for found in folder.named(f"{name}.gz".lower()) + folder.named(name.lower()):
        if found != path:
            return found
    raise UserError(
        f"{path} lists Lhotse's supervisions, and their recordings are not beside it. Name the two alike, as in "
        "supervisions.jsonl.gz and recordings.jsonl.gz, or make cuts of them with `lhotse cut simple`."
    )


def _entry(number: int, folder: Path, cut: Record, supervision: Record, members: dict[str, SharMember]) -> Entry:
    """Return the entry for one supervision of a cut. Raise _UnusableError if it cannot be a clip."""
    if not cut.get("recording"):
        raise _UnusableError("it has no recording of its own, as cuts that are mixed, padded or only features do not")
    recording, custom = cut["recording"], supervision.get("custom") or {}
    if any(transform["name"] != "Resample" for transform in recording.get("transforms") or ()):
        raise _UnusableError("its recording has transforms, such as a change of speed. Give the cuts from before them")
    source, channel = _source(recording["sources"], supervision.get("channel", cut.get("channel")))
    fields = {role: supervision.get(role) for role in ("text", "speaker", "language")}
    # LibriHeavy has the book's text, and then a recogniser's.
    fields["text"] = fields["text"] or (custom.get("texts") or [None])[0]
    fields |= {"normalised": custom.get("normalized_text"), "quality": custom.get("dnsmos")}
    in_shar = source["type"] == "shar"
    entry = entry_of(number, folder, as_strings(fields | {"audio": cut["id"] if in_shar else source["source"]}))
    if in_shar:
        if cut["id"] not in members:
            raise _UnusableError("its audio is not in a recording tar beside it. Fetch that tar again")
        entry = replace(entry, packed=members[cut["id"]])
    start, seconds = float(supervision.get("start", 0)), float((cut | supervision)["duration"])
    if start < -_ROUNDING_SECONDS or start + seconds > float(cut["duration"]) + _ROUNDING_SECONDS:
        raise _UnusableError("a supervision reaches outside the cut or recording, so its text is not all spoken in it")
    start = max(start, 0) + float(cut["start"])
    if not start and channel is None and math.isclose(seconds, float(recording["duration"]), abs_tol=1e-3):
        return entry
    return with_segment(entry, Segment(start, seconds, channel))


def _source(sources: list[Record], channels: list[str] | str | None) -> tuple[Record, int | None]:
    """Return the recording's source that holds the wanted channels, and which of that file's channels to take.

    The channel is None if the whole file is wanted.
    """
    wanted = [float(channel) for channel in (channels if isinstance(channels, list) else [channels or 0])]
    for source in sources:
        held = [float(channel) for channel in source["channels"]]
        if wanted[0] not in held:
            continue
        if source["type"] not in ("file", "shar"):
            kind = ascii(source["type"])[:40]
            raise _UnusableError(f"its audio is of type {kind}, which is never run or fetched. Save it as files")
        return source, held.index(wanted[0]) if len(wanted) == 1 < len(held) else None
    raise _UnusableError(f"its recording has no channel {wanted[0]:g}")
