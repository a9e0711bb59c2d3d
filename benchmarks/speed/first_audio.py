"""How soon a stream's first audio comes, as a share of the time for the whole text.

    TTS_DS_CORPORA=DIR python -m benchmarks.speed.first_audio MODEL [--vocoder VOCODER]

Each text is 600 characters of the test sentences, and its times are the medians of five streams.
The last line is JSON.
"""

import argparse
import json
import time

import numpy as np

from benchmarks.common.corpora import sentence_rows
from tts_ds import Synthesizer

CHARACTERS, TEXTS, REPEATS = 600, 8, 5


def first_and_last(synthesizer: Synthesizer, text: str) -> tuple[float, float]:
    """Return the seconds after which a text's first piece came, and its last."""
    start = time.perf_counter()
    times = [time.perf_counter() - start for _ in synthesizer.stream(text)]
    return times[0], times[-1]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model")
    parser.add_argument("--vocoder")
    arguments = parser.parse_args()
    synthesizer = Synthesizer.load(arguments.model, vocoder=arguments.vocoder)
    sentences, firsts, wholes = [text for _, text in sentence_rows("test")], [], []
    for number in range(TEXTS):
        text = " ".join(sentences[10 * number :])[:CHARACTERS].rpartition(" ")[0]
        first, whole = np.median([first_and_last(synthesizer, text) for _ in range(REPEATS)], axis=0)
        firsts.append(first)
        wholes.append(whole)
    shares = np.divide(firsts, wholes)
    figures = {"first": np.median(firsts), "whole": np.median(wholes)}
    figures |= {"median share": np.median(shares), "worst share": shares.max()}
    print(json.dumps({name: round(float(value), 3) for name, value in figures.items()}))


if __name__ == "__main__":
    main()
