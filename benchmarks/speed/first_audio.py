"""How soon a stream's first audio comes, as a share of the time for the whole text.

    TTS_DS_CORPORA=DIR python -m benchmarks.speed.first_audio MODEL [--vocoder VOCODER]

Each text is 600 characters of the test sentences. The last line is JSON.
"""

import argparse
import json
import time

import numpy as np

from benchmarks.common.corpora import sentence_rows
from tts_ds import Synthesizer

CHARACTERS, TEXTS = 600, 7


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model")
    parser.add_argument("--vocoder")
    arguments = parser.parse_args()
    synthesizer = Synthesizer.load(arguments.model, vocoder=arguments.vocoder)
    sentences, firsts, wholes = [text for _, text in sentence_rows("test")], [], []
    # The first text only warms up.
    for number in range(TEXTS + 1):
        text = " ".join(sentences[10 * number :])[:CHARACTERS].rpartition(" ")[0]
        start = time.perf_counter()
        times = [time.perf_counter() - start for _ in synthesizer.stream(text)]
        firsts.append(times[0])
        wholes.append(times[-1])
    shares = np.divide(firsts, wholes)[1:]
    figures = {"first": np.median(firsts[1:]), "whole": np.median(wholes[1:])}
    figures |= {"median share": np.median(shares), "worst share": shares.max()}
    print(json.dumps({name: round(float(value), 3) for name, value in figures.items()}))


if __name__ == "__main__":
    main()
