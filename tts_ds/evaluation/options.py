"""The flags of `tts-ds eval`. This module loads no torch, so that the command line can use it."""

import argparse
from dataclasses import dataclass
from typing import Literal

from tts_ds.config.flags import add_precision
from tts_ds.distributed.launcher import add_device
from tts_ds.errors import UserError

# The published Seed-TTS and LibriSpeech-PC figures for English use this recogniser, and it knows a hundred languages.
DEFAULT_ASR = "openai/whisper-large-v3"
MOST_CLIPS = 100_000


@dataclass(frozen=True)
class Options:
    """The flags of one `tts-ds eval` command. `add_options` describes each field."""

    model: str
    corpus: str
    asr: str = DEFAULT_ASR
    spell_digits: bool = False
    language: str | None = None
    speaker_model: str | None = None
    mos_model: str | None = None
    no_prompts: bool = False
    vocoder: str | None = None
    clips: int | None = None
    held_out: bool = False
    all_clips: bool = False
    seed: int = 0
    format: str | None = None
    encoding: str | None = None
    json: bool = False
    device: Literal["auto", "cpu"] = "auto"
    precision: str = "auto"

    def __post_init__(self) -> None:
        if self.held_out and self.all_clips:
            raise UserError("--held-out and --all-clips are both given. Keep one.")
        if self.clips is not None and not 1 <= self.clips <= MOST_CLIPS:
            raise UserError(f"--clips is {self.clips}. Set it to a number from 1 to {MOST_CLIPS}.")


def add_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("model", metavar="RUN|BUNDLE", help="a run, one of its checkpoints such as RUN/best, or a bundle")
    add("corpus", metavar="CORPUS", help="anything that `prepare` reads, shards, or a Seed-TTS or LibriSpeech-PC list")
    add(
        "--asr",
        metavar="MODEL",
        default=DEFAULT_ASR,
        help="the speech recogniser: a Whisper or CTC model, or none (default: %(default)s)",
    )
    add("--spell-digits", action="store_true", help="read 42 as `four two`, in the texts and in what is heard")
    add("--language", help="the language of the texts, such as en (default: what each clip states)")
    add(
        "--speaker-model",
        metavar="MODEL",
        help="the model that measures speaker similarity: an x-vector model, or none (default: resemblyzer)",
    )
    add(
        "--mos-model",
        metavar="MODEL",
        help="the model that predicts a mean opinion score, or none (default: distillmos)",
    )
    add("--vocoder", help="the vocoder that turns the model's mels into sound (default: the model's own)")
    add("--clips", type=int, metavar="N", help="evaluate on a fixed random sample of N clips (default: all)")
    add(
        "--held-out",
        action="store_true",
        help="use only the shards' validation clips (the default for shards that the model was trained on)",
    )
    add(
        "--all-clips",
        action="store_true",
        help="use all clips of shards that the model was trained on, and not only the validation clips",
    )
    add("--no-prompts", action="store_true", help="do not prompt each validation clip with another clip of its speaker")
    add("--seed", type=int, default=0, help="the seed of the noise that the model speaks with (default: 0)")
    add("--format", metavar="LAYOUT", help="the corpus's layout, such as ljspeech (default: recognised from its files)")
    add(
        "--encoding",
        metavar="NAME",
        help="the text encoding of the corpus's list, such as cp1252 (default: UTF-8 or UTF-16)",
    )
    add_device(parser)
    add_precision(parser)
    add("--json", action="store_true", help="print one JSON object")
