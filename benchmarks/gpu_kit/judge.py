"""Measures the word error rate of the speech that the kit brought back, on any machine that has a recogniser.

python -m benchmarks.gpu_kit.judge RESULTS/train.zip
"""

import argparse
import json
import sys
import zipfile

from tts_ds.audio.decode import decode
from tts_ds.audio.sound import Sound
from tts_ds.errors import UserError
from tts_ds.pretrained.asr import ASRModel, Utterance
from tts_ds.text.comparison.words import error_tallies
from tts_ds.utils.console import exit_status

RATE = 16_000


def read_speech(path: str, language: str) -> list[Utterance]:
    try:
        with zipfile.ZipFile(path) as archive:
            texts = archive.read("speech/texts.txt").decode().splitlines()
            files = [archive.read(f"speech/{index:05d}.wav") for index in range(len(texts))]
    except (OSError, KeyError, zipfile.BadZipFile) as error:
        raise UserError(f"{path} is not the train.zip of a step that spoke ({error}).") from error
    return [Utterance(Sound(decode(file, RATE), RATE), text, language) for file, text in zip(files, texts, strict=True)]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("archive")
    parser.add_argument("--asr", default="openai/whisper-base")
    parser.add_argument("--language", default="en")
    arguments = parser.parse_args()
    speech = read_speech(arguments.archive, arguments.language)
    recogniser, errors, words = ASRModel(arguments.asr, "--asr"), 0, 0
    for spoken in speech:
        heard = recogniser.transcribe([spoken])[0].text
        print(f"{spoken.text}\n  {heard.strip()}")
        wrong, total = error_tallies(spoken.text, heard)["wer"]
        errors, words = errors + wrong, words + total
    print(json.dumps({"wer": round(errors / words, 3), "sentences": len(speech), "asr": arguments.asr}))
    return 0


if __name__ == "__main__":
    sys.exit(exit_status(main))
