"""Measure what `segment` costs beside its models alone, and how that grows from one hour of audio to ten.

    TTS_DS_CORPORA=DIR python -m benchmarks.speed.segment_cost [rate] [length]

`rate` runs the real models. For `length` a passage is repeated, and the aligner and the speaker model give their
earlier answer for audio that they have heard, as ten hours would take them two on a core. All else runs in full.
"""

import argparse
import hashlib
import resource
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import soundfile
import torch

from tests.support.long_recordings import RATE, join, sentences
from tts_ds.pretrained.speaker import Resemblyzer
from tts_ds.segment.inputs import find_inputs
from tts_ds.segment.options import Options
from tts_ds.segment.pauses import VoiceDetector
from tts_ds.segment.recording import Segmenter
from tts_ds.segment.texts.aligner import CtcAligner
from tts_ds.segment.transcriber import Transcriber

# The method through which each model is called.
MODELS = [
    (VoiceDetector, "probabilities"),
    (CtcAligner, "emissions"),
    (Transcriber, "transcribe"),
    (Resemblyzer, "sliding_embeddings"),
]
HOURS = 1, 10


def segmenter() -> Segmenter:
    torch.set_num_threads(1)
    return Segmenter(Options("", "", asr="openai/whisper-base"), "", torch.device("cpu"))


def recording(folder: Path, clips: int, hours: float = 0, with_text: bool = True) -> Any:
    text = " ".join(clip.text for clip in join(sentences("test")[:clips], folder / "talk.flac"))
    passage = soundfile.read(folder / "talk.flac", dtype="int16")[0]
    # In whole frames of the voice detector, so that the same windows come round again.
    passage, times = passage[: len(passage) // 512 * 512], max(1, round(hours * 3600 * RATE / len(passage)))
    with soundfile.SoundFile(folder / "talk.flac", "w", RATE, 1) as file:
        for _ in range(times):
            file.write(passage)
    if with_text:
        (folder / "talk.txt").write_text("\n\n".join([text] * times))
    return find_inputs(folder)[0]


def rate(work: Path) -> None:
    """Time `segment`, and then its models alone, by making their recorded calls again with nothing between them."""
    calls: list[tuple[Callable[..., Any], Any]] = []
    for owner, name in MODELS:
        real = getattr(owner, name)
        setattr(owner, name, lambda *given, real=real: calls.append((real, given)) or real(*given))
    cutter = segmenter()
    for name, with_text in (("a text", True), ("no text", False)):
        cutter.segment(recording(work / f"{name} warm", 3, with_text=with_text))
        found = recording(work / name, 50, with_text=with_text)
        calls.clear()
        started = time.process_time()
        seconds = cutter.segment(found).clips[-1]["end"]
        whole, started = time.process_time() - started, time.process_time()
        for real, given in calls:
            real(*given)
        bare = time.process_time() - started
        print(
            f"with {name}: {seconds / whole:.1f} times real time, which is {bare / whole:.2f} of its models' bare rate"
        )


def replayed(found: Any) -> tuple[float, float, int]:
    """Cut a recording, and return the seconds spent outside the remembered models, peak megabytes, and clips."""
    answers, in_models = {}, [0.0]

    def remembering(real: Callable[..., Any]) -> Callable[..., Any]:
        def answer(*given: Any) -> Any:
            if (key := (real, given[1:-1], hashlib.sha256(given[-1].tobytes()).digest())) not in answers:
                started = time.process_time()
                answers[key] = real(*given)
                in_models[0] += time.process_time() - started
            return answers[key]

        return answer

    for owner, name in MODELS[1::2]:
        setattr(owner, name, remembering(getattr(owner, name)))
    cutter = segmenter()
    with tempfile.TemporaryDirectory() as warm:
        cutter.segment(recording(Path(warm), 3))
    started, in_models[0] = time.process_time(), 0.0
    clips = len(cutter.segment(found).clips)
    return (
        time.process_time() - started - in_models[0],
        resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024,
        clips,
    )


def length(work: Path) -> None:
    for hours in HOURS:
        with ProcessPoolExecutor(1, get_context("spawn")) as pool:
            seconds, megabytes, clips = pool.submit(replayed, recording(work / str(hours), 30, hours)).result()
        print(f"{hours} hours: {clips:,} clips, {seconds:.0f} s, {megabytes:,.0f} MB", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="*", default=["length", "rate"])
    for part in parser.parse_args().parts:
        with tempfile.TemporaryDirectory(prefix="segment-cost-") as work:
            {"rate": rate, "length": length}[part](Path(work))


if __name__ == "__main__":
    main()
