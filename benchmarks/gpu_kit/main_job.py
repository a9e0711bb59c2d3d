"""The kit's step `train`, which trains, resumes and speaks with the commands that users type."""

import csv
import json
import shutil
import socket
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks.gpu_kit import traces
from benchmarks.gpu_kit.node import KIT, KitError, Step

PAUSED = 75


class Size(NamedTuple):
    recipe: list[str]
    sample_rate: int
    # The update at which each start stops. After the first start, a verdict of `learning` ends the step.
    stops: tuple[int, ...]
    sentences: int


# The recipe is planned for days, so its warm-ups are cut to suit minutes.
_SHORT_RUN = ["optimizer.warmup_updates=200", "optimizer.learning_rate=7e-4", "model.prior_updates=300"]
ON_GPUS = Size(["flow-small", "train.precision=bf16", "data.batch_seconds=200", *_SHORT_RUN], 24_000, (500, 5000), 50)
ON_CPU = Size(["flow-tiny", "cluster.device=cpu"], 16_000, (100, 120, 400, 800), 4)
# For the last probe, saving and speaking.
_CLOSING_SECONDS = 90
# A CPU has only the first of these.
_FAST_PATHS = ("compiled blocks", "variable-length attention", "the alignment kernel")


def train(step: Step) -> None:
    size = ON_CPU if step.node.is_rehearsal else ON_GPUS
    shards, run = step.node.work / "shards", step.node.work / "run"
    step.python("prepare", "-m", "tts_ds", "prepare", KIT / "corpus/train", shards, "--sample-rate", size.sample_rate)
    keys = [f"data.path={shards}", f"run.dir={run}", "optimizer.schedule=constant", "vocoder.name=griffin-lim"]
    step.figures |= {"recipe": " ".join(size.recipe), "starts": []}
    with step.going_on():
        try:
            _start_and_resume(step, size, run, [*size.recipe, *keys, "train.compile=true"])
        except KitError as error:
            # Whether it learns is still worth knowing.
            step.problems.append(f"{error} The run went on uncompiled.")
            _start_and_resume(step, size, run, [*size.recipe, *keys, "train.compile=false"], "uncompiled-")
    with step.going_on():
        _speak(step, run, size.sentences)
    with step.going_on():
        _check_fast_paths(step, run)
    for path in (*run.glob("*.jsonl"), *run.glob("profile/*.txt")):
        shutil.copy(path, step.folder)
    status = _status(step, run)
    wanted = ("update", "verdict", "since", "text_gap", "peak_share", "data_wait_share", "peak_memory_gigabytes")
    step.figures |= {key: status[key] for key in wanted}
    if status["verdict"] != "learning":
        step.problems.append(f"The monitor says {status['verdict']}: {status['summary']}")
    if not any(start["resumed"] for start in step.figures["starts"]):
        step.problems.append("No start went on from a checkpoint.")


def _start_and_resume(step: Step, size: Size, run: Path, words: list[str], label: str = "") -> None:
    for number, stop in enumerate(size.stops, start=1):
        # The first start leaves time for a second.
        minutes = (step.seconds_left - _CLOSING_SECONDS) / 60 / (2 if number == 1 else 1)
        if minutes <= 0:
            return
        limits = [f"train.stop_at={stop}", f"train.max_minutes={minutes:.3f}", f"train.profile={number == 1}".lower()]
        printed = step.run(f"{label}start-{number}", *_launcher(step), *words, *limits, fine=(0, PAUSED))
        status = _status(step, run)
        step.figures["starts"].append({"resumed": "resuming:" in printed, "update": status["update"]})
        if number > 1 and status["verdict"] == "learning":
            return


def _launcher(step: Step) -> list[object]:
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        port = listener.getsockname()[1]
    # With no hostfile it keeps to this node, and with no count to the GPUs that are visible.
    ranks = ["--num_gpus", 1] if step.node.is_rehearsal else []
    return ["deepspeed", "--hostfile", "", *ranks, "--master_port", port, "--module", "tts_ds.train"]


def _status(step: Step, run: Path) -> dict[str, Any]:
    return json.loads(step.python("status", "-m", "tts_ds", "status", run, "--json").splitlines()[-1])


def _check_fast_paths(step: Step, run: Path) -> None:
    if not (found := sorted(run.glob("profile/*.trace.json.gz"))):
        raise KitError("The run wrote no profile, so it is not known which fast paths it took.")
    ran = step.figures["fast_paths"] = traces.fast_paths(traces.names_in(found[0]))
    for path in _FAST_PATHS[:1] if step.node.is_rehearsal else _FAST_PATHS:
        if not ran[path]:
            step.problems.append(f"The profile shows no sign of {path}. See start-1.log.")


def _speak(step: Step, run: Path, count: int) -> None:
    with (KIT / "corpus/test/metadata.csv").open(encoding="utf-8-sig", newline="") as file:
        texts = [row["text"] for row in csv.DictReader(file, delimiter="|")][:count]
    speech = step.folder / "speech"
    speech.mkdir()
    (speech / "texts.txt").write_text("\n".join(texts) + "\n", encoding="utf-8")
    # No vocoder can be fetched here.
    options = ["--vocoder", "griffin-lim", "--texts", speech / "texts.txt", "--out", speech]
    step.python("speak", "-m", "tts_ds", "synth", run, *options)
    step.figures["sentences_spoken"] = len(list(speech.glob("*.wav")))
