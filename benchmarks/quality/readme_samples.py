"""Writes the README's samples: the first three test sentences, in the first take of each.

TTS_DS_CORPORA=DIR python -m benchmarks.quality.readme_samples RUN --vocoder VOCODER
"""

import argparse
from pathlib import Path

import soundfile

from benchmarks.common.corpora import sentence_rows
from tts_ds import Synthesizer

FOLDER = Path(__file__).parents[2] / "docs/samples"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("run", type=Path)
    parser.add_argument("--vocoder", required=True)
    arguments = parser.parse_args()
    synthesizer = Synthesizer.load(arguments.run, vocoder=arguments.vocoder)
    texts = [text for _, text in sentence_rows("test")[:3]]
    FOLDER.mkdir(exist_ok=True)
    for number, speech in enumerate(synthesizer.speak(texts), 1):
        soundfile.write(FOLDER / f"flow-mini-{number}.mp3", speech, synthesizer.sample_rate, compression_level=0.2)


if __name__ == "__main__":
    main()
