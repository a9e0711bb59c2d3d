"""The flags, the small in-memory corpus and the output that the two examples of the monitor share."""

import argparse
import csv
import json
import random
from pathlib import Path

import soundfile
import torch
import torchaudio
from torch import Tensor

from tts_ds.monitor import Example
from tts_ds.monitor.results import Probe

RATE, BINS, VALIDATION_CLIPS = 8000, 40, 64


def arguments(description: str | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("listing", type=Path, help="lines of audio_file|text, under that header")
    parser.add_argument("--fault", choices=["shuffled", "disconnected"], help="break the run, to see the verdict")
    parser.add_argument("--unwatched", dest="watched", action="store_false", help="train without the monitor")
    parser.add_argument("--steps", type=int, default=600)
    return parser.parse_args()


def read_clips(listing: Path, shuffled: bool) -> tuple[list[Example], list[Example], int]:
    """Read a listing, and return its validation clips, its training clips and the number of distinct characters."""
    with listing.open(encoding="utf-8-sig") as file:
        rows = list(csv.DictReader(file, delimiter="|", quoting=csv.QUOTE_NONE))
    texts = [row["text"] for row in rows]
    if shuffled:
        random.Random(0).shuffle(texts)
    alphabet = {letter: number for number, letter in enumerate(sorted(set("".join(texts))))}
    to_mel, clips = torchaudio.transforms.MelSpectrogram(RATE, 512, hop_length=160, n_mels=BINS, power=1), []
    for row, text in zip(rows, texts, strict=True):
        samples, rate = soundfile.read(listing.parent / row["audio_file"], dtype="float32", always_2d=True)
        mel = (
            to_mel(torchaudio.functional.resample(torch.from_numpy(samples.mean(1)), rate, RATE)).clamp_min(1e-3).log()
        )
        clips.append(Example(torch.tensor([alphabet[letter] for letter in text]), (mel.T + 2) / 2, text))
    return clips[:VALIDATION_CLIPS], clips[VALIDATION_CLIPS:], len(alphabet)


def report(step: int, loss: Tensor, result: Probe | None) -> None:
    """Print one step's loss, and the monitor's verdict if there is one, as a line of JSON."""
    line: dict[str, object] = {"step": step, "loss": loss.item()}
    if result:
        verdict = result.verdict
        line |= {"gap": result.metrics["monitor/gap.value"], "state": verdict.state, "cause": verdict.cause}
        line |= {"summary": verdict.summary, "advice": verdict.advice}
    print(json.dumps(line), flush=True)
