"""What `segment` can be told. This file loads without torch."""

import argparse
from dataclasses import dataclass

from tts_ds.distributed.launcher import add_device, add_part

DEFAULT_ASR = "openai/whisper-large-v3"


@dataclass(frozen=True)
class Options:
    recordings: str
    corpus: str
    language: str | None = None
    asr: str = DEFAULT_ASR
    aligner: str | None = None
    encoding: str | None = None
    part: str | None = None
    device: str = "auto"
    json: bool = False


def add_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("recordings", metavar="RECORDINGS", help="a folder of audio or video, with any subtitles or texts; or one file")
    add("corpus", metavar="CORPUS", help="a new folder, which `prepare` then reads")
    add("--language", metavar="TAG", help="default: as a text's name or letters show, or as Whisper hears it")
    add(
        "--asr",
        default=DEFAULT_ASR,
        metavar="MODEL",
        help="the Whisper for recordings without text (default: %(default)s)",
    )
    add(
        "--aligner", metavar="MODEL", help="a CTC model of letters, for those with text (default: one for the language)"
    )
    add("--encoding", metavar="NAME", help="of subtitles and texts without a byte-order mark (default: UTF-8)")
    add_part(parser)
    add_device(parser)
    add("--json", action="store_true", help="print one JSON object")
