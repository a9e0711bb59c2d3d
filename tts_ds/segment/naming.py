"""Naming the speakers of a corpus.

A name ends up in bundles and model cards, so it is a hash that says nothing of any path or person. A speaker keeps the
name that it had when the corpus was last merged.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from tts_ds.runs.redact import opaque
from tts_ds.segment.linking import link
from tts_ds.segment.result import Result

# The column with the checksum of a clip's recording, by which `prepare` knows that it has not changed.
STAMP_COLUMN = "cut_from_checksum"


@dataclass(frozen=True)
class Speaker:
    """A speaker of a corpus, in however many recordings."""

    name: str
    # True if no other speaker of the corpus sounds much like this one.
    is_distinct: bool


def voice_id(result: Result, key: str) -> str:
    """Return a label for one voice of a recording that stays the same when the recording is moved or renamed."""
    return opaque(f"{result.clips[0][STAMP_COLUMN]} {key}")


def name_speakers(
    results: Iterable[Result], earlier: Mapping[str, str], by_folder: bool
) -> tuple[list[dict[str, Speaker]], dict[str, str]]:
    """Return the speaker of each voice of each recording, and the name of each voice by its `voice_id`.

    `earlier` is that second mapping from the last merge. With `by_folder`, all voices in a folder are one speaker.
    """
    speakers: list[dict[str, Speaker]] = []
    keys, ids, voices, names, folders = [], [], [], [], []
    for recording, result in enumerate(results):
        speakers.append({})
        for key, voice in result.voices.items():
            keys.append((recording, key))
            ids.append(voice_id(result, key))
            voices.append(voice)
            names.append((recording, result.names[key]) if key in result.names else None)
            folders.append(str(Path(result.clips[0]["recording"]).parent))
    if not voices:
        return speakers, dict(earlier)
    seconds = np.array([voice.seconds for voice in voices], np.float32)
    known = np.unique(folders, return_inverse=True)[1] if by_folder else None
    links = link(np.stack([voice.total for voice in voices]), seconds, names, known)
    numbers = links.speakers.tolist()
    chosen = _chosen_names([(numbers[index], ids[index]) for index in np.argsort(-seconds, kind="stable")], earlier)
    for (recording, key), number, is_distinct in zip(keys, numbers, links.is_distinct.tolist(), strict=True):
        speakers[recording][key] = Speaker(chosen[number], is_distinct)
    return speakers, {label: chosen[number] for label, number in zip(ids, numbers, strict=True)}


def _chosen_names(voices: list[tuple[int, str]], earlier: Mapping[str, str]) -> dict[int, str]:
    """Return a different name for each speaker, given each voice's speaker and id, with the longest voices first."""
    chosen: dict[int, str] = {}
    taken: set[str] = set()
    for speaker, label in voices:
        if speaker not in chosen and label in earlier and earlier[label] not in taken:
            chosen[speaker] = earlier[label]
            taken.add(earlier[label])
    for speaker, label in voices:
        while speaker not in chosen:
            if (name := f"voice-{label}") not in taken:
                chosen[speaker] = name
                taken.add(name)
            label = opaque(label)
    return chosen
