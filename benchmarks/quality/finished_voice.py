"""The WER and the predicted MOS of a model that has been trained already, on the sentence test, and how its takes vary.

    TTS_DS_CORPORA=DIR python -m benchmarks.quality.finished_voice RUN --vocoder VOCODER [OPTION=VALUE,... ...]

Each further argument is one way to speak, such as steps=2,guidance=1.5, and `default` is the model's own. A key of the
model, such as time_grid=pruned, works too. Each line is JSON. Needs the extra [eval].
"""

import argparse
import dataclasses
import json
from pathlib import Path

import numpy as np
import torch

from benchmarks.common.corpora import sentence_rows
from benchmarks.quality.sentence_test import predicted_mos, scored, validation_samples
from tts_ds import Synthesizer, config
from tts_ds.nn.pitch import track_pitch

TAKES, VARIED_TEXTS = 6, 10


def pitch_variety(synthesizer: Synthesizer, texts: list[str]) -> float:
    """Return the standard deviation between a text's takes, in semitones, of the median pitch in each fifth of it."""
    mel, spreads = synthesizer.model.setup.mel, []
    for text in texts[:VARIED_TEXTS]:
        contours = []
        for take in synthesizer.render([synthesizer.utterance(text, seed=seed) for seed in range(TAKES)]):
            frames = torch.arange(len(take) // mel.hop_length)[None]
            pitch = track_pitch(torch.from_numpy(take)[None], torch.tensor([len(take)]), frames, mel)[0].numpy()
            contours.append([np.median(part) for part in np.array_split(12 * np.log2(pitch[pitch > 0]), 5)])
        spreads.append(np.std(contours, axis=0, ddof=1).mean())
    return round(float(np.mean(spreads)), 2)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("run", type=Path)
    parser.add_argument("ways", nargs="*", default=["default"], metavar="OPTION=VALUE,...")
    parser.add_argument("--vocoder")
    parser.add_argument("--held-out", type=int, metavar="N", help="speak so many validation sentences instead")
    parser.add_argument("--only-mos", action="store_true", help="leave out the recogniser and the takes")
    arguments = parser.parse_intermixed_args()
    texts = [text for _, text in sentence_rows("test")]
    if arguments.held_out:
        texts = list(dict.fromkeys(sample.text for sample in validation_samples(arguments.run)))[: arguments.held_out]
    synthesizer = Synthesizer.load(arguments.run, vocoder=arguments.vocoder)
    own = synthesizer.model.config
    for way in arguments.ways:
        keys = dict(pair.split("=") for pair in way.split(",") if pair != "default")
        synthesizer.model.config = config.parse(type(own), dataclasses.asdict(own) | keys)
        speech = list(synthesizer.speak(texts))
        figures = predicted_mos(speech) if arguments.only_mos else scored(texts, speech)
        if figures.pop("heard", None):
            figures["semitones between takes"] = pitch_variety(synthesizer, texts)
        print(json.dumps({"way": way, **figures}), flush=True)


if __name__ == "__main__":
    main()
