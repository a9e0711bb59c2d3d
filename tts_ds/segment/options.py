"""What `segment` can be told. This file loads without torch."""

import argparse
from dataclasses import dataclass

from tts_ds.distributed.launcher import add_device, add_part
from tts_ds.text.tags import declared

DEFAULT_ASR = "openai/whisper-large-v3"


@dataclass(frozen=True)
class Options:
    recordings: str
    corpus: str
    language: str | None = None
    asr: str = DEFAULT_ASR
    aligner: str | None = None
    encoding: str | None = None
    tags: str | None = None
    part: str | None = None
    device: str = "auto"
    json: bool = False

    def __post_init__(self) -> None:
        # A name that can be no tag is refused before any work.
        self.declared_tags()

    def declared_tags(self) -> tuple[str, ...]:
        return declared(self.tags.split(","), "--tags") if self.tags else ()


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
    add("--tags", metavar="NAMES", help="sounds in square brackets to keep in the texts, such as laugh,sigh")
    add_part(parser)
    add_device(parser)
    add("--json", action="store_true", help="print one JSON object")
