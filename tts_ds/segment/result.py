"""The result of cutting one recording, whole or so far, and its stored form."""

import base64
import json
from collections import Counter
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from tts_ds.segment.voices import Voice, unit

Line = dict[str, Any]


@dataclass
class Result:
    """The clips and the voices of one recording, with all that is needed to go on from the middle of it."""

    # Its lines of segments.jsonl, in which `speaker` is still a key of `voices`.
    clips: list[Line] = field(default_factory=list)
    # Its lines of dropped.jsonl.
    dropped: list[Line] = field(default_factory=list)
    voices: dict[str, Voice] = field(default_factory=dict)
    # The name that the text gives to each voice, where it gives one.
    names: dict[str, str] = field(default_factory=dict)
    # All audio before this second has been dealt with.
    position: float = 0.0
    # With a text: the word that the reader is at, and how much of the speech and of the text has been matched.
    next_word: int = 0
    speech_seconds: float = 0.0
    matched_seconds: float = 0.0
    matched_words: int = 0
    # Without a text: Whisper's votes for the recording's language.
    votes: Counter[str] = field(default_factory=Counter)

    def to_json(self) -> str:
        voices = {
            key: [base64.b64encode(unit(voice.total).astype("<f2").tobytes()).decode(), voice.seconds]
            for key, voice in self.voices.items()
        }
        return json.dumps(vars(self) | {"voices": voices})

    @classmethod
    def from_json(cls, content: bytes) -> "Result":
        """Return a stored result. Damaged content raises ValueError or TypeError."""
        result = cls(**(stored := json.loads(content)))
        result.voices, result.votes = {}, Counter(result.votes)
        for key, (direction, seconds) in dict(stored.get("voices", {})).items():
            total = np.frombuffer(base64.b64decode(direction), "<f2").astype(np.float32) * np.float32(seconds)
            result.voices[key] = Voice(total, seconds)
        return result
