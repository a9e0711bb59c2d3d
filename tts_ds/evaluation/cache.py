"""A cache of the evaluation metrics that no checkpoint changes: those of real recordings and of their copy synthesis.

    ~/.cache/tts_ds/eval/KEY.json   the figures of one batch of sounds

KEY is a hash of everything that the figures depend on: the samples of the sounds, their recordings, prompts and texts,
the judging models and their settings, the kind of device, the libraries and this package's own code. The copy synthesis
is made anew each time and hashed as sound, so it needs no record of the vocoder or codec that made it.

A file holds only numbers: no text, transcript, path or audio. It is the user's own and lies outside the corpus and the
run, which may be read-only or shared. Any number of ranks and commands may use the folder at once.
"""

import hashlib
import json
from collections.abc import Mapping
from contextlib import suppress
from importlib import metadata
from pathlib import Path
from typing import Any

import numpy as np
import torch

from tts_ds.audio.sound import Sound
from tts_ds.data.format.cache import cache_folder
from tts_ds.evaluation.cases import Case
from tts_ds.evaluation.metrics import KINDS, Score
from tts_ds.evaluation.models import EvalModels, score_of
from tts_ds.text.front_end import FrontEnd
from tts_ds.utils import documents, files
from tts_ds.utils.console import log

# The parts of this package, and the libraries, that turn a sound into figures.
_PACKAGES = ("audio", "evaluation", "pretrained", "text")
_LIBRARIES = (
    "distillmos", "jiwer", "numpy", "opencc", "regex", "resemblyzer", "soxr", "tokenizers", "torch", "transformers",
    "whisper-normalizer",
)  # fmt: skip


class ScoreCache:
    """A cache in front of the recogniser, speaker model and MOS predictor, which passes them only new sounds."""

    def __init__(self, eval_models: EvalModels, front_end: FrontEnd, device: torch.device) -> None:
        """Open the cache of evaluation scores. The recogniser must have settled on the clips' language by now."""
        self._eval_models, self._front_end = eval_models, front_end
        self._folder, self._is_writable = cache_folder(None) / "eval", True
        libraries = [_version_of(name) for name in _LIBRARIES]
        self._context = repr([eval_models.identity(), front_end, front_end.state(), device.type, libraries, _code()])

    def score(self, cases: Mapping[int, Case], sounds: Mapping[int, Sound]) -> list[Score]:
        """Return the sounds' scores as `EvalModels.score` does. Those from the cache lack the transcripts."""
        if not sounds:
            return []
        path = self._folder / f"{self._key(cases, sounds)}.json"
        # An entry that is missing or damaged is simply made again.
        with suppress(OSError, ValueError, LookupError, TypeError):
            entries = zip(sounds, documents.read_json(path), strict=True)
            return [_parsed(index, cases[index], entry) for index, entry in entries]
        scores = self._eval_models.score(cases, sounds, self._front_end)
        self._write(path, [{"tallies": score.tallies, "is_runaway": score.is_runaway} for score in scores])
        return scores

    def _key(self, cases: Mapping[int, Case], sounds: Mapping[int, Sound]) -> str:
        described: list[object] = [self._context]
        for index, sound in sounds.items():
            case = cases[index]
            # A user's own normaliser can change under the same name, which shows in what it makes of the text.
            spoken = self._front_end.normalized(case.text, case.language or self._eval_models.settings.language or "")
            hashes = [_hash_of(audio) for audio in (sound, case.recording, case.prompt)]
            described.append([case.text, spoken, case.language, case.has_free_voice, sound is case.recording, hashes])
        return hashlib.sha256(json.dumps(described).encode()).hexdigest()

    def _write(self, path: Path, entries: list[dict[str, Any]]) -> None:
        if not self._is_writable:
            return
        try:
            self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            files.write_atomically(path, json.dumps(entries))
        except OSError as error:
            self._is_writable = False
            log.warning(
                f"{self._folder} cannot be written ({error.strerror}), so the next `eval` will judge the recordings "
                "again. Set XDG_CACHE_HOME to a folder that can be."
            )


def _parsed(index: int, case: Case, entry: dict[str, Any]) -> Score:
    """Return the score in a stored entry. Raise ValueError, LookupError or TypeError if that is malformed."""
    tallies = {name: (float(amount), float(weight)) for name, (amount, weight) in dict(entry["tallies"]).items()}
    if not all(name in KINDS and weight > 0 for name, (_, weight) in tallies.items()):
        raise ValueError("these are not a clip's figures")
    return score_of(index, case, tallies, heard=None, is_runaway=bool(entry["is_runaway"]))


def _hash_of(sound: Sound | None) -> tuple[int, str] | None:
    if sound is None:
        return None
    return int(sound.rate), hashlib.sha256(np.ascontiguousarray(sound.samples).data).hexdigest()


def _version_of(library: str) -> str | None:
    try:
        return metadata.version(library)
    except metadata.PackageNotFoundError:
        return None


def _code() -> str:
    """Return a hash of the source that judges. A checkout changes between releases without a new version number."""
    digest, root = hashlib.sha256(), Path(__file__).parents[1]
    for package in _PACKAGES:
        for path in sorted((root / package).rglob("*.py")):
            digest.update(path.read_bytes())
    return digest.hexdigest()
