"""Estimates the share of an lm-base run in twelve languages that the monitor's probes and samples take.

    python -m tests.cuda --no-values -m benchmarks.speed.monitor_share [--ranks 64] [--mfu 0.45] [--work DIR]

Each step of the monitor's work is timed at full size on the mock of CUDA, in processor seconds of the host, which sets
their pace. The driver's time is added for each call to it. The real schedules of probes, samples and the reference
aligner then run through the whole recipe on those times.

The mock cannot time a GPU. So an update lasts as long as its operations take at `--mfu`, and the default is more than
any run is expected to reach: a slower run makes every share smaller. Exchanges between ranks are not timed.
"""

import argparse
import json
import math
import tempfile
import time
from collections.abc import Callable
from contextlib import closing
from dataclasses import asdict, dataclass
from pathlib import Path
from types import SimpleNamespace
from typing import Any
from unittest.mock import patch

import numpy as np
import soundfile
import torch

from benchmarks.common.commits import ROOT
from benchmarks.speed.contenders import lm
from tests.cuda import library
from tts_ds.batch import Draws
from tts_ds.config.load import load_recipe
from tts_ds.contract import Speech, Step
from tts_ds.data.format.index import Index
from tts_ds.data.loading.validation_set import write_validation_set
from tts_ds.data.prepare import PrepareOptions, prepare
from tts_ds.data.sampling.filters import KeptOut
from tts_ds.distributed.launcher import exit_after, run_ranks
from tts_ds.distributed.rendezvous import join_world
from tts_ds.models.lm.sampling import SPARE_DRAWS, Generation, Sampling
from tts_ds.monitor import TextMonitor, samples, statistics
from tts_ds.monitor.negatives import negatives
from tts_ds.monitor.schedule import SampleBudget, TrainingProgress, default_patience, is_due
from tts_ds.train.callbacks.monitor.text_samples import LONGEST_SECONDS
from tts_ds.train.start.build import build_context
from tts_ds.train.start.context import TrainingContext
from tts_ds.utils.gpus import known_teraflops

LANGUAGES = ("ar", "de", "en", "es", "fr", "hi", "it", "ja", "ko", "pt", "ru", "zh")
CLIPS, MEDIAN_SECONDS, RATE = 480, 8, 8000
# Assumed: what NVIDIA's driver takes for a call, which the mock returns from at once.
DRIVER_SECONDS = 4e-6


@dataclass(frozen=True)
class StepTimes:
    """The seconds that each step of training and monitoring takes on one rank."""

    update: float
    # The text gap of a rank's clips, and the statistics of the embedding.
    probe: float
    aligner_update: float
    aligner_check: float
    # One second of speech, code by code.
    speech_second: float
    # The files of one sample, and the listing and alignment pictures of all.
    sample_files: float
    listing: float


def write_shards(work: Path) -> Path:
    """Write and encode clips of noise with random letters. What they say changes no timing."""
    shards = work / "shards"
    if shards.exists():
        return shards
    generator, rows = np.random.default_rng(0), ["audio_file|text|language"]
    for number, seconds in enumerate(generator.lognormal(math.log(MEDIAN_SECONDS), 0.5, CLIPS).clip(3, 30)):
        soundfile.write(work / f"{number}.wav", generator.normal(0, 0.05, round(seconds * RATE)), RATE)
        text = "".join(generator.choice(list("abcdefghijklmnopqrstuvwxyz    "), round(14 * seconds)))
        rows.append(f"{number}.wav|a{text}|{LANGUAGES[number % len(LANGUAGES)]}")
    (work / "metadata.csv").write_text("\n".join(rows))
    prepare(work / "metadata.csv", shards, PrepareOptions(held_out=64, workers=1))
    codec = "benchmarks.common.noise_codec:NoiseCodec"
    encode = ["-m", "tts_ds.encode", str(shards), "--codec", codec, "--device", "cpu"]
    assert run_ranks(encode, 1, {"PYTHONPATH": str(ROOT), "LD_PRELOAD": ""}) == 0
    return shards


def host_seconds(work: Callable[[], object], repeats: int = 3) -> float:
    """Return the mean time of a call, after one to warm up."""
    work()
    before, started = library.counters(), time.process_time()
    for _ in range(repeats):
        work()
    seconds, calls = time.process_time() - started, library.counters() - before
    return (seconds + DRIVER_SECONDS * sum(calls[name] for name in library.DRIVER_CALLS)) / repeats


def measure(context: TrainingContext, ranks: int, mfu: float, out: Path) -> tuple[StepTimes, list[float]]:
    """Return the times, and the seconds of the recording that each language's sample is of."""
    probes = context.text_monitor()._probes
    clips = probes.clips.middling(context.recipe.monitor.samples)
    assert sorted(clip.language for clip in clips) == list(LANGUAGES)
    # The first rank's share of the validation clips, which has the longest.
    wrong_texts = negatives(probes.transcripts())
    probes.clips.local_micro_batches = list(probes.clips.micro_batches(0, ranks))
    reference, first = probes.reference, probes._collate(clips[:1])
    # The mock gives zeros, which a decomposition is done with sooner than with a real table.
    table = torch.randn(statistics.WATCHED_ROWS, lm.QWEN3_SMALLEST["hidden_size"])
    embedding = host_seconds(lambda: statistics.embedding_result(table, table, 1.0, 0.0), 1)
    aligner_update = host_seconds(lambda: reference._train(range(1, 21)), 1) / 20
    with closing(context.train_module(None)) as module:
        probes.point_at(module, 1, is_last=False, is_suspect=False)
        probes._initial_table = table
        with patch.object(statistics, "embedding_result", return_value=statistics.EmbeddingResult(1, 0, 1, 1, 0)):
            probe = host_seconds(lambda: probes.measure(wrong_texts)) + embedding
        with module.plain_model("ema", only_to_run=True) as model, torch.no_grad():
            update = update_flops(context, module, model) / (mfu * 1e12 * known_teraflops("H100", "bf16"))
            speech_second = host_seconds(one_frame(model, clips[0].tokens), 12) * model.codes.frame_rate
            spoken = [Speech(waveform=torch.randn(2 * clips[0].samples))]
            # The mock leaves any bytes in a decoded recording.
            with patch.object(model, "speak", return_value=spoken), np.errstate(over="ignore"):
                files = host_seconds(lambda: samples.speak(out, [0], model, first))
            listing = host_seconds(
                lambda: samples.describe(out, probes._collate(clips), probes._reference_alignment(clips))
            )
    unseen = reference.corpus.validation() + list(reference._withheld.values())
    check = host_seconds(lambda: reference._aligned(unseen), 1)
    times = StepTimes(update, probe, aligner_update, check, speech_second, files, listing)
    return times, [clip.samples / context.setup.mel.sample_rate for clip in clips]


def update_flops(context: TrainingContext, module: Any, model: Any) -> float:
    """Return a rank's mean operations in the first updates."""
    updates, flops = range(1, 21), 0.0
    for update in updates:
        for batch in map(module.collate, context.loader.batch(update).micro_batches):
            flops += model.flops(batch, Step(update, module.phase, batch.draws("count")))
    return flops / len(updates)


def one_frame(model: Any, tokens: tuple[int, ...]) -> Callable[[], None]:
    """Return a function that draws the next frame of a sample. The mock's zeros would end a whole sample at once."""
    config, layout, device = model.config, model.layout, torch.device("cuda")
    sampling = Sampling(config.temperature, config.top_k, config.top_p, config.repetition_penalty, config.guidance)
    texts = [tokens, ()] if config.guidance else [tokens]
    # The decoder lays out its prompt by a mask, which the mock reads as empty.
    with patch.object(torch.Tensor, "__setitem__"):
        no_codes = torch.zeros(0, layout.codebooks, dtype=torch.int64, device=device)
        decoder = model.decoder(texts, [1] * len(texts), [no_codes] * len(texts))
    uniforms = Draws([0], 0, device).uniforms("codes", 100, layout.codebooks + SPARE_DRAWS)
    generation = Generation(layout, decoder, sampling, [99], uniforms, model.codes.frame_rate)

    def advance() -> None:
        layout.next_frame(decoder.hidden, generation._choose, generation._advance)
        generation._frame += 1

    return advance


class CountedAligner:
    """Takes the place of the reference aligner, and only adds up its time."""

    def __init__(self, times: StepTimes, min_updates: int) -> None:
        self.corpus, self._times = SimpleNamespace(min_updates=min_updates), times
        self.updates, self.seconds = 0, 0.0

    def check(self, updates: int) -> None:
        if updates > self.updates:
            self.seconds += (updates - self.updates) * self._times.aligner_update + self._times.aligner_check
            self.updates = updates


def whole_run(context: TrainingContext, times: StepTimes, sample_seconds: float) -> dict[str, Any]:
    """Run the schedules, with `sample_seconds` for all the samples of a probe."""
    recipe, budget = context.recipe, SampleBudget(started=0.0)
    aligner = CountedAligner(times, context.text_monitor()._probes.reference.corpus.min_updates)
    # A source for each language, which gives the aligner its longest training.
    shares = dict.fromkeys(LANGUAGES, 1 / len(LANGUAGES))
    subject: Any = SimpleNamespace(reference=aligner, shares=shares, on_first_rank=lambda work: work())
    monitor, last, warm_up = TextMonitor.of(subject, {}), recipe.train.updates, recipe.optimizer.warmup_updates
    due = [update for update in range(1, last + 1) if is_due(update) or update == last]
    spoken = []
    for count, update in enumerate(due, start=1):
        monitor._data_check(None, TrainingProgress(update, update, last, warm_up, default_patience(warm_up), 1, 1, 1))
        now = update * times.update + count * times.probe + aligner.seconds + budget.spent
        if update == last or budget.has_room(now):
            budget.spent += sample_seconds
            spoken.append(update)
    seconds = {"probes": len(due) * times.probe, "aligner": aligner.seconds, "samples": budget.spent}
    run_seconds = last * times.update + sum(seconds.values())
    return {
        "run_minutes": round(run_seconds / 60, 1),
        "probes": len(due),
        "samples_at": spoken,
        "seconds": {name: round(value, 1) for name, value in seconds.items()},
        "share": round(sum(seconds.values()) / run_seconds, 4),
    }


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--ranks", type=int, default=64)
    parser.add_argument("--mfu", type=float, default=0.45)
    parser.add_argument("--work", type=Path)
    arguments = parser.parse_args()
    if not library.is_on_the_mock():
        parser.error("run it on the mock, as the first lines of --help show.")
    work, ranks = arguments.work or Path(tempfile.mkdtemp(prefix="monitor-share-")), arguments.ranks
    work.mkdir(exist_ok=True)
    shards, run = write_shards(work), Path(tempfile.mkdtemp(dir=work))
    keys = [f"model.backbone={lm.write_shape(work / 'backbone', lm.QWEN3_SMALLEST)}", "model.pretrained=false"]
    keys += [f"data.path={shards}", f"run.dir={run}", "text.normalizer=none", "train.compile=false"]
    keys += [f"data.batch_seconds={load_recipe('lm-base').data.batch_seconds / ranks}", "data.group_seconds=10"]
    with join_world() as world:
        context = build_context(load_recipe("lm-base", keys), world)
        write_validation_set(context.run.held_out, context.loader.reader, KeptOut.of([Index(shards)]))
        times, recordings = measure(context, ranks, arguments.mfu, Path(tempfile.mkdtemp(dir=work)))
        results: dict[str, Any] = {"ranks": ranks, "mfu": arguments.mfu, "step_seconds": asdict(times)}
        for name, stretch in (("samples as long as their recordings", 1), ("samples that never end", 2)):
            lengths = [min(stretch * seconds, LONGEST_SECONDS) for seconds in recordings]
            sample_times = [seconds * times.speech_second + times.sample_files for seconds in lengths]
            rounds = [max(sample_times[first : first + ranks]) for first in range(0, len(sample_times), ranks)]
            results[name] = whole_run(context, times, times.listing + sum(rounds))
    print(json.dumps(results, indent=1))
    return 0


if __name__ == "__main__":
    exit_after(main)
