"""The rhythm of a model of the sentence test beside its reader's, and its word times beside a forced aligner's.

    TTS_DS_CORPORA=DIR python -m benchmarks.quality.rhythm RUN --vocoder VOCODER

The reader said some validation sentences twice. wav2vec 2.0 aligns both her takes and eight of the model's, and a word
lasts until the next begins. The lengths and the word times are those of test sentences. The last line is JSON. Needs
the extra [eval].
"""

import argparse
import json
import re
from collections import defaultdict
from pathlib import Path

import numpy as np
import torch
import transformers
from torchaudio.functional import forced_align, merge_tokens

from benchmarks.common.corpora import sentence_rows
from benchmarks.quality.sentence_test import RATE, validation_samples
from tts_ds import Synthesizer
from tts_ds.audio.decode import decode

ALIGNER, FRAME_SECONDS = "facebook/wav2vec2-base-960h", 0.02
SEEDS, SENTENCES, TIMED_SENTENCES, TOLERANCE = 8, 12, 30, 0.06


class ForcedAligner:
    """Finds the start and the end of each word by the best path through a CTC model's letters."""

    def __init__(self) -> None:
        self.processor = transformers.AutoProcessor.from_pretrained(ALIGNER)
        self.model = transformers.AutoModelForCTC.from_pretrained(ALIGNER).eval()

    @torch.no_grad()
    def __call__(self, samples: np.ndarray, words: list[str]) -> np.ndarray:
        """Return (words, 2) seconds."""
        letters = [re.sub("[^A-Z']", "", word.upper()) for word in words]
        ids = self.processor.tokenizer.convert_tokens_to_ids(list("|".join(letters)))
        inputs = self.processor(np.asarray(samples), sampling_rate=RATE, return_tensors="pt").input_values
        path, scores = forced_align(self.model(inputs).logits.log_softmax(2), torch.tensor([ids]))
        spans, times, first = merge_tokens(path[0], scores[0]), [], 0
        for word in letters:
            times.append((spans[first].start, spans[first + len(word) - 1].end))
            first += len(word) + 1
        return np.array(times) * FRAME_SECONDS


def word_spread(aligner: ForcedAligner, takes: list[np.ndarray], text: str) -> np.ndarray:
    """Return for each word the variance of its duration between the takes."""
    times = [aligner(samples, text.split()) for samples in takes]
    return np.var([np.diff([*each[:, 0], each[-1, 1]]) for each in times], axis=0, ddof=1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("run", type=Path)
    parser.add_argument("--vocoder")
    arguments = parser.parse_args()
    synthesizer, aligner = Synthesizer.load(arguments.run, vocoder=arguments.vocoder), ForcedAligner()
    rows, figures = [row for row in sentence_rows("test") if not re.search(r"\d", row[1])], {}

    hers = sum(len(decode(Path(audio), RATE)) for audio, _ in rows)
    lengths = [
        sum(map(len, synthesizer.speak([text for _, text in rows], seed=seed, steps=1, guidance=0))) / hers
        for seed in range(SEEDS)
    ]
    figures["length"], figures["length by seed"] = round(float(np.mean(lengths)), 3), np.round(lengths, 3).tolist()

    misses = []
    for _, text in rows[:TIMED_SENTENCES]:
        pieces = list(synthesizer.stream(text))
        words = [word for piece in pieces for word in piece.words]
        found = aligner(np.concatenate(pieces), [word.text for word in words])
        misses += (np.array([word[1:] for word in words]) - found).tolist()
    is_near = np.abs(misses) <= TOLERANCE + 1e-6
    figures["share of starts, and of ends, within 60 ms"] = is_near.mean(0).round(3).tolist()
    figures["median lead of starts, and of ends"] = (-np.median(misses, axis=0)).round(3).tolist()
    print(json.dumps(figures), flush=True)

    by_text, of_reader, of_model = defaultdict(list), [], []
    for sample in validation_samples(arguments.run):
        by_text[sample.text].append(decode(sample.audio, RATE))
    twice = [text for text, takes in by_text.items() if len(takes) == 2 and not re.search(r"\d|--", text)][:SENTENCES]
    for text in twice:
        takes = list(synthesizer.render([synthesizer.utterance(text, seed=seed) for seed in range(SEEDS)]))
        of_reader += word_spread(aligner, by_text[text], text).tolist()
        of_model += word_spread(aligner, takes, text).tolist()
    spreads = {"reader": np.sqrt(np.mean(of_reader)), "model": np.sqrt(np.mean(of_model))}
    figures["sentences said twice"] = len(twice)
    print(
        json.dumps(
            figures | {f"spread of a word's seconds, {name}": round(value, 4) for name, value in spreads.items()}
        )
    )


if __name__ == "__main__":
    main()
