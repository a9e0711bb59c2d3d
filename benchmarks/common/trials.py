"""What the tests of speech share: the recogniser that judges, and steps that a second run skips."""

import hashlib
import json
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from tqdm import tqdm

from tts_ds.audio.decode import decode, resample
from tts_ds.audio.griffin_lim import GriffinLim
from tts_ds.audio.mel import MelSettings, MelSpectrogram
from tts_ds.runs.folder import RunFolder
from tts_ds.runs.jsonl import read_lines
from tts_ds.utils.files import write_atomically

JUDGE = "openai/whisper-base"
JUDGE_RATE = 16_000
JUDGE_BATCH = 8


class Judge:
    """The recogniser that judges speech: whisper-base, in English, with greedy decoding."""

    def __init__(self, max_new_tokens: int) -> None:
        import transformers

        transformers.logging.set_verbosity_error()
        self.processor = transformers.WhisperProcessor.from_pretrained(JUDGE)
        self.model = transformers.WhisperForConditionalGeneration.from_pretrained(JUDGE).eval()
        self.max_new_tokens = max_new_tokens

    def transcribe(self, waveforms: Sequence[NDArray[np.float32]]) -> list[str]:
        heard = []
        for first in tqdm(range(0, len(waveforms), JUDGE_BATCH), desc="listening", unit="batch", disable=None):
            batch = list(waveforms[first : first + JUDGE_BATCH])
            features = self.processor(batch, sampling_rate=JUDGE_RATE, return_tensors="pt").input_features
            with torch.inference_mode():
                ids = self.model.generate(
                    features, language="en", task="transcribe", do_sample=False, max_new_tokens=self.max_new_tokens
                )
            heard += self.processor.batch_decode(ids, skip_special_tokens=True)
        return heard


def through_vocoder(path: Path, settings: MelSettings) -> NDArray[np.float32]:
    """Return a recording as it sounds after a mel and Griffin-Lim, at the judge's rate."""
    waveform = torch.from_numpy(decode(path, settings.sample_rate))
    mel = MelSpectrogram(settings)(waveform[None], torch.tensor([len(waveform)]))[0]
    return resample(GriffinLim(settings, iterations=32)(mel).numpy(), settings.sample_rate, JUDGE_RATE)


def spoken(run: Path, texts: Sequence[str], folder: Path, *flags: str) -> list[NDArray[np.float32]]:
    """Speak the texts with `tts-ds synth`, and return the speech at the judge's rate."""
    folder.mkdir(parents=True, exist_ok=True)
    write_atomically(folder / "texts.txt", "\n".join(texts) + "\n")
    python("-m", "tts_ds", "synth", run, "--texts", folder / "texts.txt", "--out", folder / "speech", *flags)
    return [decode(folder / "speech" / f"{index:05d}.wav", JUDGE_RATE) for index in range(len(texts))]


def python(*arguments: object) -> float:
    """Run a command with its output on stderr, and return the seconds it took."""
    start = time.monotonic()
    command = [sys.executable, *map(str, arguments)]
    if subprocess.run(command, stdout=sys.stderr).returncode:
        sys.exit(f"This command failed: {' '.join(command)}")
    return time.monotonic() - start


def train(recipe: str, keys: Sequence[str], shards: Path, run: Path, ranks: int) -> float | None:
    """Train a recipe, and return the seconds that it took with start-up, or None if it finished an interrupted run."""
    resumed = run.exists()
    seconds = python("-m", "tts_ds", "train", recipe, f"data.path={shards}", f"run.dir={run}", *keys, "--nproc", ranks)
    return None if resumed else round(seconds, 1)


def validation_losses(run: Path) -> dict[int, float]:
    """Return a run's validation loss at each update that has one."""
    lines = read_lines(RunFolder(run).metrics)
    return {line["update"]: line["held_out_loss"] for line in lines if "held_out_loss" in line}


def once(record: Path, step: Callable[[], Any]) -> Any:
    """Return the result of `step`, which is kept in the file `record` so that a second run skips the step."""
    if not record.exists():
        record.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(record, json.dumps(step(), indent=1))
    return json.loads(record.read_text())


def folder_name(*arguments: object) -> str:
    return hashlib.sha256(repr(list(arguments)).encode()).hexdigest()[:8]
