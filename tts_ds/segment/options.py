"""The options of `segment`. This file loads without torch."""

import argparse
from dataclasses import dataclass

from tts_ds.distributed.launcher import add_device, add_part
from tts_ds.text.tags import declared

DEFAULT_ASR = "openai/whisper-large-v3"


@dataclass(frozen=True)
class Options:
    """The arguments and flags of `segment`, which `add_options` describes."""

    recordings: str
    corpus: str
    language: str | None = None
    asr: str = DEFAULT_ASR
    aligner: str | None = None
    encoding: str | None = None
    tags: str | None = None
    speaker_per_folder: bool = False
    part: str | None = None
    device: str = "auto"
    json: bool = False
    untranscribed: bool = False

    def __post_init__(self) -> None:
        # A name that is not a valid tag is refused before any work.
        self.declared_tags()

    def declared_tags(self) -> tuple[str, ...]:
        return declared(self.tags.split(","), "--tags") if self.tags else ()


def add_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("recordings", metavar="RECORDINGS", help="a folder of audio or video, with any subtitles or texts; or one file")
    add("corpus", metavar="CORPUS", help="a new folder for the list of clips, which `prepare` then reads")
    add(
        "--language",
        metavar="TAG",
        help="the spoken language (default: what a text's name or letters show, or what Whisper hears)",
    )
    add(
        "--asr",
        default=DEFAULT_ASR,
        metavar="MODEL",
        help="the Whisper model that transcribes recordings without a text (default: %(default)s)",
    )
    add(
        "--untranscribed",
        action="store_true",
        help="cut recordings that have no text without transcribing them, for a vocoder",
    )
    add(
        "--aligner",
        metavar="MODEL",
        help="the CTC model of letters that aligns recordings with their texts (default: one for the language)",
    )
    add("--encoding", metavar="NAME", help="the encoding of subtitles and texts that are not Unicode, such as cp1252")
    add("--tags", metavar="NAMES", help="sounds in square brackets to keep in the texts, such as laugh,sigh")
    add(
        "--speaker-per-folder",
        action="store_true",
        help="give all clips from one folder of recordings one speaker (default: group clips by their voices)",
    )
    add_part(parser)
    add_device(parser)
    add("--json", action="store_true", help="print one JSON object")
