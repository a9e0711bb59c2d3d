"""Compares an update's time as `tts-ds doctor` predicts it with real runs: on 1 and 2 ranks, and on two nodes.

    TTS_DS_CORPORA=DIR python -m benchmarks.speed.doctor_time [KEY=VALUE ...] [--megabits N] [--work FOLDER]

The nodes are network namespaces with a throttled link, which needs root. `tts_ds.doctor.link` measures it.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from statistics import mean

from benchmarks.common.corpora import rows_of, shards_of
from tests.harness.machines import Node, two_nodes
from tts_ds.distributed.launcher import free_port
from tts_ds.runs.jsonl import read_lines

TOLERANCE, FIRST_TIMED = 0.25, 5
KEYS = ["flow-tiny", "train.updates=30", "train.compile=false", "monitor.enabled=false", "train.held_out_every=0"]
# The DeepSpeed configuration and the precision of each trial over the link.
OVER_THE_LINK = [("zero1", "bf16"), ("zero2", "fp32"), ("zero3", "bf16")]


def python(*words: str) -> str:
    return subprocess.run([sys.executable, "-m", *words], stdout=subprocess.PIPE, check=True, text=True).stdout


def on_nodes(nodes: Sequence[Node], *words: str) -> str:
    shared = {"WORLD_SIZE": "2", "MASTER_ADDR": nodes[0].address, "MASTER_PORT": str(free_port())}
    shared |= {"GLOO_SOCKET_IFNAME": Node.interface, "LOCAL_RANK": "0"}
    ranks = [
        subprocess.Popen(
            [*node.prefix, sys.executable, "-m", *words],
            env=os.environ | shared | {"RANK": str(rank)},
            stdout=subprocess.PIPE,
            text=True,
        )
        for rank, node in enumerate(nodes)
    ]
    printed = [rank.communicate()[0] for rank in ranks]
    if any(rank.returncode for rank in ranks):
        sys.exit(f"This failed: {' '.join(words)}")
    return printed[0]


def compare(name: str, keys: list[str], flags: list[str], nodes: Sequence[Node] = ()) -> float:
    said = json.loads(python("tts_ds", "doctor", *keys, *flags, "--json"))["as_given"]
    with tempfile.TemporaryDirectory() as run:
        words = [*keys, f"run.dir={run}"]
        on_nodes(nodes, "tts_ds.train", *words) if nodes else python("tts_ds", "train", *words, *flags)
        took = mean(line["seconds"] for line in read_lines(Path(run, "metrics.jsonl")) if line["update"] >= FIRST_TIMED)
    seconds = said["update_seconds"]["value"]
    print(f"| {name} | {took:.3f} s | {seconds:.3f} s ({seconds / took - 1:+.0%}) | {said['bottleneck']} |", flush=True)
    return seconds / took - 1


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("overrides", nargs="*", metavar="KEY=VALUE")
    parser.add_argument("--megabits", type=int, default=100)
    parser.add_argument("--work", type=Path, help="keeps the shards for another time")
    arguments = parser.parse_args()
    os.environ["OMP_NUM_THREADS"] = "1"
    work = arguments.work or Path(tempfile.mkdtemp(prefix="doctor-time-"))
    keys = [*KEYS, f"data.path={shards_of(rows_of('digits', work), work / 'digits')}", *arguments.overrides]
    print("| Layout | The run | `doctor` | Bottleneck |\n|---|---|---|---|")
    errors = [compare(f"{ranks} on one node", keys, ["--nproc", ranks]) for ranks in "12"]
    with two_nodes() as nodes:
        for node in nodes:
            node.throttle(arguments.megabits)
        flags = ["--nodes", "2", *on_nodes(nodes, "tts_ds.doctor.link").split()[-2:]]
        for stage, precision in OVER_THE_LINK:
            trial_keys = [*keys, f"train.deepspeed={stage}", f"train.precision={precision}"]
            errors.append(compare(f"two nodes, {flags[-1]} Gbit/s, `{stage}` in {precision}", trial_keys, flags, nodes))
    if max(map(abs, errors)) > TOLERANCE:
        sys.exit(f"Some are more than {TOLERANCE:.0%} from the run.")


if __name__ == "__main__":
    main()
