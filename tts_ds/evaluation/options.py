"""What an evaluation is asked to do. It loads no torch, so that the command line can use it."""

import argparse
from dataclasses import dataclass
from typing import Literal

from tts_ds.config.flags import add_precision
from tts_ds.distributed.launcher import add_device
from tts_ds.errors import UserError

# The judge of the published Seed-TTS and LibriSpeech-PC figures for English, and it knows a hundred languages.
DEFAULT_ASR = "openai/whisper-large-v3"
MOST_CLIPS = 100_000


@dataclass(frozen=True)
class Options:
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
    add("--asr", metavar="MODEL", default=DEFAULT_ASR, help="a Whisper or CTC model, or none (default: %(default)s)")
    add("--spell-digits", action="store_true", help="read 42 as `four two`, in the texts and in what is heard")
    add("--language", help="of the texts, such as en (default: each clip's own)")
    add("--speaker-model", metavar="MODEL", help="an x-vector model for similarity, or none (default: resemblyzer)")
    add("--mos-model", metavar="MODEL", help="for a predicted MOS, or none (default: distillmos)")
    add("--vocoder", help="as in `synth` (default: the recipe's)")
    add("--clips", type=int, metavar="N", help="a sample of this many (default: all)")
    add("--held-out", action="store_true", help="of shards, only the validation clips (default for the model's own)")
    add("--all-clips", action="store_true", help="of the model's own shards, the clips that it was trained on too")
    add("--no-prompts", action="store_true", help="do not prompt those clips with others of their speakers")
    add("--seed", type=int, default=0, help="another seed gives other takes (default: 0)")
    add("--format", metavar="LAYOUT", help="as in `prepare` (default: recognised)")
    add("--encoding", metavar="NAME", help="of the list, such as cp1252 (default: UTF-8 or UTF-16)")
    add_device(parser)
    add_precision(parser)
    add("--json", action="store_true", help="print one JSON object")
