"""The rhythm of a model of the sentence test beside its reader's, and its word times beside a forced aligner's.

    pip install pocketsphinx
    TTS_DS_CORPORA=DIR python -m benchmarks.quality.rhythm RUN --vocoder VOCODER

The reader said some validation sentences twice. wav2vec 2.0 aligns both her takes and eight of the model's, and a word
lasts until the next begins. The lengths and the word times are those of test sentences. Aligners disagree, so the word
times are also compared with PocketSphinx's. The last line is JSON. Needs the extra [eval].
"""

import argparse
import json
import re
from collections import defaultdict
from pathlib import Path

import numpy as np
import pocketsphinx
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


def sphinx_times(decoder: pocketsphinx.Decoder, samples: np.ndarray, words: list[str]) -> np.ndarray | None:
    """Return (words, 2) seconds by a hidden Markov model, or None if its dictionary or its path lacks a word."""
    spelled = [re.sub("[^a-z']", "", word.lower()) for word in words]
    if not all(map(decoder.lookup_word, spelled)):
        return None
    decoder.set_align_text(" ".join(spelled))
    decoder.start_utt()
    decoder.process_raw((samples.clip(-1, 1) * 32767).astype("<i2").tobytes(), full_utt=True)
    decoder.end_utt()
    frames = [(part.start_frame, part.end_frame + 1) for part in decoder.seg() or [] if part.word[0] not in "<[("]
    return np.array(frames) / decoder.config["frate"] if len(frames) == len(words) else None


def word_time_figures(synthesizer: Synthesizer, aligner: ForcedAligner, texts: list[str]) -> dict[str, dict]:
    """Compare the starts and ends of words between the model and each aligner, and between the aligners."""
    decoder, gaps = pocketsphinx.Decoder(samprate=RATE, bestpath=False, loglevel="FATAL"), defaultdict(list)
    for text in texts:
        pieces = list(synthesizer.stream(text))
        samples, words = np.concatenate(pieces), [word for piece in pieces for word in piece.words]
        ours, said = np.array([word[1:] for word in words]), [word.text for word in words]
        by_ctc, by_sphinx = aligner(samples, said), sphinx_times(decoder, samples, said)
        gaps["the model less wav2vec 2.0"] += list(ours - by_ctc)
        if by_sphinx is not None:
            gaps["the model less PocketSphinx"] += list(ours - by_sphinx)
            gaps["wav2vec 2.0 less PocketSphinx"] += list(by_ctc - by_sphinx)
    return {
        pair: {
            "share of starts, and of ends, within 60 ms": (np.abs(gap) <= TOLERANCE + 1e-6).mean(0).round(3).tolist(),
            "medians": np.median(gap, axis=0).round(3).tolist(),
        }
        for pair, gap in gaps.items()
    }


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

    figures |= word_time_figures(synthesizer, aligner, [text for _, text in rows[:TIMED_SENTENCES]])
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
