"""The files that hold the speech samples and pictures that the monitor made at one update. Reading them needs no torch.

RUN/samples/update-00001000/
  samples.json     {"version": 1, "clips": [{"text": ..., "source": ..., "group": ...}]}
  N.wav            the text of clip N, from 0, spoken with no prompt and the same noise every time
  N-mel.png        its spectrogram
  N-alignment.png  how well each token explains each frame of the recording, and the path found
  N-real.wav       the recording
  N-real-mel.png   its spectrogram, in the same colours
"""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from tts_ds.runs.folder import RunFolder
from tts_ds.utils import documents

FORMAT_VERSION = 1
LISTING = "samples.json"


@dataclass(frozen=True)
class SpokenSample:
    """A validation text that the monitor had the model speak during training, and where its files are."""

    text: str
    source: str
    folder: Path
    number: int
    # The clip's dataset and language, in a run that has several.
    group: str = ""

    def file(self, ending: Literal[".wav", "-mel.png", "-alignment.png", "-real.wav", "-real-mel.png"]) -> Path:
        """Return the path of one of the sample's files."""
        return self.folder / f"{self.number}{ending}"

    def files(self, with_recording: bool) -> list[Path]:
        """Return the paths of the sample's sounds and pictures. The recording's spectrogram counts as the recording."""
        found = sorted(self.folder.glob(f"{self.number}[.-]*"))
        return [path for path in found if with_recording or "-real" not in path.name]


def folder_of(run: RunFolder, update: int) -> Path:
    """Return the folder of the samples that a run spoke at an update."""
    return run.samples / f"update-{update:08d}"


def read(run: RunFolder, update: int) -> list[SpokenSample]:
    """Return the speech samples that the monitor made at an update, or an empty list if they cannot be read."""
    folder = folder_of(run, update)
    try:
        clips = documents.read_json(folder / LISTING)["clips"]
        return [
            SpokenSample(str(clip["text"]), str(clip["source"]), folder, number, str(clip.get("group", "")))
            for number, clip in enumerate(clips)
        ]
    except (OSError, ValueError, LookupError, TypeError, AttributeError):
        return []
