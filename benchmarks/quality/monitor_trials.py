"""Trains healthy and broken runs under the same monitor settings, and checks the verdict on each.

    python -m benchmarks.quality.monitor_trials [--work DIR] [--jobs N] [WORD ...]

Runs the trials whose names hold any WORD, or all, for 600 updates with text, one on each core. A run that is called
`not_learning` stops there. The status is 1 if any trial ends otherwise than it should. See corpora.py for the data.

No threshold was set on these corpora or seeds. Whoever changes one after a look at them needs other trials.
"""

import argparse
import logging
import multiprocessing
import os
import random
import sys
import tempfile
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path

import torch

from benchmarks.common.commits import ROOT
from benchmarks.common.corpora import Rows, rows_of, shards_of
from tts_ds.audio.mel import MelSettings
from tts_ds.config import parse
from tts_ds.config.load import load_recipe
from tts_ds.config.schema import TextConfig
from tts_ds.contract import ModelSetup
from tts_ds.distributed.rendezvous import join_world
from tts_ds.distributed.world import World
from tts_ds.models import build_model
from tts_ds.monitor.results import Probe
from tts_ds.runs.folder import RunFolder
from tts_ds.runs.jsonl import read_lines
from tts_ds.text.tokenizer import Tokenizer
from tts_ds.train.callbacks.monitor.monitoring import NotLearningError
from tts_ds.train.run import train
from tts_ds.utils.console import log

# The recipe of the example names its family as a top-level module.
sys.path.append(str(ROOT / "examples"))
UPDATES, FIRST_SEED = 600, 200
_OPEN = ExitStack()
HEALTHY, MISMATCH = "no alarm", "transcripts_mismatch"
PLAIN = str(ROOT / "examples/plain.yaml")


@dataclass(frozen=True)
class Trial:
    name: str
    recipe: str
    keys: list[str]
    # HEALTHY, or the cause that it should be given.
    expected: str
    named: str = ""


def shuffled(rows: Rows) -> Rows:
    texts = random.Random(0).sample([text for _, text in rows], len(rows))
    return [(audio, text) for (audio, _), text in zip(rows, texts, strict=True)]


def off_by_one(rows: Rows) -> Rows:
    return [(audio, text) for (audio, _), (_, text) in zip(rows, rows[1:] + rows[:1], strict=True)]


def all_trials(work: Path) -> list[Trial]:
    def data(
        name: str, spoil: Callable[[Rows], Rows] = list, clips: int = 0, longest: int = 999, source: str = ""
    ) -> str:
        rows = [(audio, text) for audio, text in rows_of(name, work) if Path(audio).exists() and len(text) <= longest]
        rows = spoil(random.Random(2).sample(rows, clips) if clips else rows)
        shards = shards_of(rows, work / f"{name}-{spoil.__name__}-{clips}-{longest}".replace(" ", "-"))
        return f"data.sources.{source}.path={shards}" if source else f"data.path={shards}"

    def flow(name: str, *keys: str, expected: str = HEALTHY, named: str = "") -> Trial:
        return Trial(f"flow, {name}", "flow-tiny", list(keys), expected, named)

    def fault(name: str, corpus: str, family: str, expected: str) -> Trial:
        return flow(f"{corpus}, {name}", data(corpus), f"model.family=tests.support.faults:{family}", expected=expected)

    work.mkdir(parents=True, exist_ok=True)
    latin = work / "latin.model"
    latin.write_bytes(Tokenizer.train(TextConfig(), dict.fromkeys("abcdefghijklmnopqrstuvwxyz.,?!-", 1), []).model)
    filler, slow_start = "model.alignment=filler", ["optimizer.warmup_updates=5000", "train.updates=50000"]
    # Each is tried with true transcripts and with shuffled ones.
    pairs = {
        "flow, 60 french clips": ("flow-tiny", partial(data, "french", clips=60), []),
        "flow, 120 italian clips": ("flow-tiny", partial(data, "italian", clips=120), []),
        "flow, english of a word or two": ("flow-tiny", partial(data, "english", longest=13), []),
        "flow, italian, 5,000 warm-up": ("flow-tiny", partial(data, "italian"), slow_start),
        "flow, english, aided filler": ("flow-tiny", partial(data, "english"), [filler]),
        "vits, french": ("vits-tiny", partial(data, "french"), []),
        "styletts2, italian": ("styletts2-tiny", partial(data, "italian"), []),
        "gpt, english": ("gpt-tiny", partial(data, "english"), ["train.updates=1500"]),
        "plain, 80 russian prompts": (PLAIN, partial(data, "russian prompts", clips=80), []),
    }
    return [
        *(
            Trial(name + ending, recipe, [shards(spoil), *keys], expected)
            for name, (recipe, shards, keys) in pairs.items()
            for ending, spoil, expected in (("", list, HEALTHY), (", shuffled", shuffled, MISMATCH))
        ),
        *(flow(name, data(name)) for name in ("english", "french", "russian prompts")),
        flow("english, phonemes", data("english"), "text.phonemes=en-us"),
        flow("italian, stretch", data("italian"), "model.alignment=stretch"),
        flow("french, aided filler, unett", data("french"), filler, "model.backbone=unett"),
        flow("russian prompts, unaided filler", data("russian prompts"), filler, "model.aid_updates=0"),
        flow("french and italian", data("french", source="fr"), data("italian", source="it")),
        Trial("gradtts, russian prompts", "gradtts-tiny", [data("russian prompts")], HEALTHY),
        *(Trial(f"plain, {name}", PLAIN, [data(name)], HEALTHY) for name in ("english", "french", "italian")),
        flow("russian prompts, off by one row", data("russian prompts", off_by_one), expected=MISMATCH),
        flow(
            "english and shuffled french",
            data("english", source="en"),
            data("french", shuffled, source="fr"),
            expected="source_mismatch",
            named="source fr",
        ),
        flow(
            "russian prompts, Latin tokenizer",
            data("russian prompts"),
            f"text.tokenizer={latin}",
            expected="unknown_tokens",
        ),
        flow("french, text always dropped", data("french"), "model.drop_text=1", expected="text_always_dropped"),
        flow(
            "french, learning rate 3e-6",
            data("french"),
            "optimizer.learning_rate=3e-6",
            expected="learning_rate_too_low",
        ),
        fault("text not connected", "italian", "NotConnected", "text_not_connected"),
        fault("embedding collapsed", "english", "Collapsed", "embedding_collapsed"),
        fault("target leaked", "italian", "Leaky", "target_leak"),
        fault("fading to silence", "english", "FadesToSilence", "speech_faded"),
        fault("fading to noise", "italian", "FadesToNoise", "speech_faded"),
        fault("durations untrained", "french", "UntrainedDurations", "durations_not_learned"),
        fault("durations drifting", "russian prompts", "DriftingDurations", "durations_drifted"),
    ]


def updates_without_text(trial: Trial) -> int:
    recipe = load_recipe(trial.recipe, trial.keys)
    phases = build_model(recipe.model, ModelSetup(1, MelSettings.of(recipe.audio, 8000))).phases(recipe.train.updates)
    return next(phase.first_update for phase in phases if phase.uses_text) - 1


@cache
def world() -> World:
    """Return the world of one rank that all the trials of this process share."""
    return _OPEN.enter_context(join_world())


def run(trial: Trial, seed: int, work: Path) -> list[Probe]:
    torch.set_num_threads(1)
    log.setLevel(logging.ERROR)
    folder = RunFolder(work / "runs" / trial.name.replace(",", "").replace(" ", "-"))
    last = updates_without_text(trial) + UPDATES
    probes = [parse(Probe, line) for line in read_lines(folder.monitor)]
    if not (probes and (probes[-1].verdict.state == "not_learning" or probes[-1].update == last)):
        keys = [f"run.dir={folder.path}", f"train.stop_at={last}", f"train.seed={seed}", "monitor.on_failure=stop"]
        with suppress(NotLearningError):
            train(load_recipe(trial.recipe, [*keys, "data.batch_seconds=20", *trial.keys]), world())
    return [parse(Probe, line) for line in read_lines(folder.monitor)]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("words", nargs="*", metavar="WORD")
    parser.add_argument("--work", type=Path, help="keep shards and finished runs here, and use them again")
    parser.add_argument("--jobs", type=int, default=os.cpu_count(), help="trials at once")
    arguments = parser.parse_args()
    work = (arguments.work or Path(tempfile.mkdtemp(prefix="monitor-trials-"))).resolve()
    seeds = {
        seed: trial
        for seed, trial in enumerate(all_trials(work), FIRST_SEED)
        if any(word in trial.name for word in arguments.words or [""])
    }

    print("| Trial | Verdict | From update | Last text gap | Aligner's gap | As expected |")
    print("|---" * 6 + "|")
    misses = 0
    with ProcessPoolExecutor(arguments.jobs, multiprocessing.get_context("spawn")) as pool:
        for trial, probes in zip(seeds.values(), pool.map(partial(run, work=work), seeds.values(), seeds), strict=True):
            verdict, reading = probes[-1].verdict, probes[-1].reading
            is_right = (verdict.cause or HEALTHY) == trial.expected and trial.named in verdict.summary
            misses += not is_right
            cells = [trial.name, verdict.cause or verdict.state, verdict.since, reading.gap, reading.aligner.gap]
            print("| " + " | ".join(map(str, cells)) + f" | {'yes' if is_right else 'NO'} |", flush=True)
    return int(misses > 0)


if __name__ == "__main__":
    sys.exit(main())
