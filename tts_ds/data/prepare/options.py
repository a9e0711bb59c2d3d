"""The options of `prepare`. Each is checked as it is set, and errors name it by its flag."""

from dataclasses import dataclass

from tts_ds.errors import UserError
from tts_ds.text.languages import checked_tag
from tts_ds.utils.files import user_path

LOWEST_RATE, HIGHEST_RATE = 1000, 384_000
_LONGEST_CLIP_SECONDS = 3600


def flag_of(name: str) -> str:
    return "--" + name.replace("_", "-")


@dataclass(frozen=True)
class PrepareOptions:
    """The options of `prepare`, each of which has a flag of the same name."""

    # The sample rate at which lossless audio is stored. Unset: each clip keeps its own rate.
    sample_rate: int | None = None
    # The number of clips to keep out of training, for validation. Unset: one in 16, and at most 256.
    held_out: int | None = None
    # With `clip`, single clips are held out. With `speaker`, whole speakers are, with about `held_out` clips in all.
    held_out_by: str = "clip"
    # The number of worker processes. Unset: one for each core. With 1, none is started.
    workers: int | None = None
    # The most clips in a shard. The corpus is cut into equal parts no larger than this.
    shard_clips: int = 2000
    # Clips shorter than this are skipped.
    min_seconds: float = 0.3
    # Clips longer than this are skipped.
    max_seconds: float = 30.0
    # The corpus's format: a name in corpus.LAYOUTS, or `webdataset`. Unset: recognised from the list.
    format: str | None = None
    # The text encoding of the corpus's list. Unset: UTF-8 or UTF-16.
    encoding: str | None = None
    # The language of the clips for which the corpus states none.
    language: str | None = None
    # The folder in which the list's audio paths start. Unset: at the list, or in a folder near it.
    audio_root: str | None = None
    # The codec that made the codes, for tars that hold codes: a hub name, a folder, or package.module:Class.
    codec: str | None = None
    # Go on however many clips are skipped.
    allow_skipped: bool = False
    # Keep the dev and test splits that lie beside a training split.
    all_splits: bool = False
    # Keep clips that have no transcript, on which a vocoder can train.
    untranscribed: bool = False

    def __post_init__(self) -> None:
        self._check("sample_rate", LOWEST_RATE, HIGHEST_RATE)
        self._check("held_out", 0, 1_000_000)
        self._check("workers", 1, 1024)
        self._check("shard_clips", 1, 1_000_000)
        self._check("max_seconds", 0.01, _LONGEST_CLIP_SECONDS)
        self._check("min_seconds", 0, self.max_seconds)
        if self.held_out_by not in ("clip", "speaker"):
            raise UserError(f"--held-out-by is {self.held_out_by}. Give clip or speaker.")
        if self.language is not None:
            object.__setattr__(self, "language", checked_tag(self.language, "--language"))
        if self.audio_root is not None and not user_path(self.audio_root).is_dir():
            raise UserError(
                f"--audio-root is {self.audio_root}, which is not a folder. Give the one that has the audio."
            )

    def _check(self, name: str, lowest: float, highest: float) -> None:
        value = getattr(self, name)
        if value is not None and not lowest <= value <= highest:
            raise UserError(f"{flag_of(name)} is {value}. Give a value from {lowest} to {highest}.")
