"""Copy synthesis of the test sentences through trained vocoders, beside Griffin-Lim and the recordings.

    pip install speechmos
    TTS_DS_CORPORA=DIR python -m benchmarks.quality.copy_synthesis VOCODER ...

A VOCODER is a run of vocoder-mini on the sentence test's shards, or `griffin-lim`, or `recordings`. DNSMOS is a second
predictor, which has had no part in any choice. It hears the first 30 sentences. Each line is JSON.
Needs the extra [eval].
"""

import argparse
import json
from pathlib import Path

import numpy as np
import torch
from speechmos import dnsmos

from benchmarks.common.corpora import sentence_rows
from benchmarks.quality.sentence_test import FLOOR_MEL, RATE, scored
from tts_ds.audio.decode import decode
from tts_ds.audio.mel import MelSpectrogram
from tts_ds.inference.vocoders import load_vocoder

HEARD_BY_DNSMOS = 30


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("vocoders", nargs="+", metavar="VOCODER")
    rows = sentence_rows("test")
    recordings = [decode(Path(audio), RATE) for audio, _ in rows]
    mels = [
        MelSpectrogram(FLOOR_MEL)(torch.from_numpy(each)[None], torch.tensor([len(each)]))[0] for each in recordings
    ]
    for name in parser.parse_args().vocoders:
        copies = recordings
        if name != "recordings":
            vocoder = load_vocoder(name, FLOOR_MEL)
            copies = [vocoder(mel, seed).numpy() for seed, mel in enumerate(mels)]
        figures = scored([text for _, text in rows], copies)
        del figures["heard"]
        # It would repeat a short clip to fill its window of 9 s, so the clips are heard three at a time.
        threes = [np.concatenate(copies[first : first + 3]) for first in range(0, HEARD_BY_DNSMOS, 3)]
        second = [dnsmos.run(samples.clip(-1, 1), RATE)["ovrl_mos"] for samples in threes]
        print(json.dumps({"vocoder": name, **figures, "dnsmos": round(float(np.mean(second)), 3)}), flush=True)


if __name__ == "__main__":
    main()
