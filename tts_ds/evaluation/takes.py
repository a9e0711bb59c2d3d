"""The few clips that an evaluation in training keeps, to be listened to. Reading them needs no torch.

RUN/samples/eval-00001000/
  takes.json     {"version": 1, "clips": [{"text": ..., "source": ..., "language": ..., "heard": ..., "figures": ...}]}
  N-prompt.wav   the prompt of clip N, from 0, if it had one
  N-target.wav   the recording of its text
  N-result.wav   the model's speech
"""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

from tts_ds import config
from tts_ds.audio.decode import write_wav
from tts_ds.errors import UserError
from tts_ds.evaluation.metrics import ExampleClip, Score
from tts_ds.runs.folder import RunFolder
from tts_ds.utils import documents
from tts_ds.utils.files import replacing_folder

FORMAT_VERSION = 1
ROLES = ("prompt", "target", "result")
_LISTING = "takes.json"


@dataclass(frozen=True)
class Take:
    """A clip that an evaluation saved for listening, with the paths of its prompt, recording and generated speech.

    Some of the files may not exist.
    """

    example: ExampleClip
    files: dict[str, Path]


def write(run: RunFolder, update: int, scores: Sequence[Score]) -> None:
    """Write the audio and texts of the clips that an evaluation saves for listening, into the folder of its update."""
    kept = [score for score in scores if score.sounds]
    with replacing_folder(_folder_of(run, update)) as folder:
        for number, score in enumerate(kept):
            for role, (samples, rate) in score.sounds.items():
                write_wav(folder / f"{number}-{role}.wav", samples, rate)
        listing = {"version": FORMAT_VERSION, "clips": [asdict(ExampleClip.of(score)) for score in kept]}
        (folder / _LISTING).write_text(json.dumps(listing), encoding="utf-8")


def read(run: RunFolder, update: int) -> list[Take]:
    """Return the clips that an update's evaluation saved for listening, or an empty list if they cannot be read."""
    folder = _folder_of(run, update)
    try:
        examples = [config.parse(ExampleClip, clip) for clip in documents.read_json(folder / _LISTING)["clips"]]
    except (OSError, ValueError, LookupError, TypeError, UserError):
        return []
    return [
        Take(example, {role: folder / f"{number}-{role}.wav" for role in ROLES})
        for number, example in enumerate(examples)
    ]


def _folder_of(run: RunFolder, update: int) -> Path:
    return run.samples / f"eval-{update:08d}"
