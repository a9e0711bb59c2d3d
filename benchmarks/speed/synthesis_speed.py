"""Times the speech of flow-small, as a DiT, in bf16 and in fp32, on one thread of a CPU that has bf16.

    python -m benchmarks.speed.synthesis_speed [--before COMMIT]

It has its recipe's size, mels, steps and guidance, and the weights of one update, which take as long as any. The time
is the processor's for `Synthesizer.speak`, Griffin-Lim included: for one sentence, and for four at once. The ways take
turns, and with --before that commit's default is one of them. The last line is JSON.
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.common.commits import ROOT, environment_for, source_of

ROUNDS = 2
TEXTS = {"one": ["abcdefgh" * 5], "four": ["abcdefgh" * 3, "hgfedcba" * 5, "acegbdfh" * 7, "badcfehg" * 4]}


def serve(run: str, precision: str) -> None:
    """Speak the set of texts that each line of the input names, and print the seconds taken and the seconds spoken."""
    from tts_ds import Synthesizer

    options = {} if precision == "default" else {"precision": precision}
    synthesizer = Synthesizer.load(run, "cpu", "griffin-lim", **options)
    list(synthesizer.speak(TEXTS["one"], steps=1))
    for line in sys.stdin:
        started = time.process_time()
        samples = sum(map(len, synthesizer.speak(TEXTS[line.strip()])))
        print(json.dumps([time.process_time() - started, samples / synthesizer.sample_rate]), flush=True)


def write_run(work: Path, environment: dict[str, str]) -> Path:
    """Return a run of one update, written by the package that `environment` names."""
    from tests.support.tones import write_tone_corpus

    write_tone_corpus(work / "corpus", clips=12)
    keys = ["train.stop_at=1", "data.batch_seconds=10", "monitor.enabled=false", "eval.every=0", "train.compile=false"]
    keys += ["optimizer.name=adamw", "vocoder.name=griffin-lim", "model.backbone=dit"]
    for words in (
        ["prepare", "corpus", "shards", "--held-out", "0"],
        ["train", "flow-small", "data.path=shards", "run.dir=run", *keys],
    ):
        subprocess.run(
            [sys.executable, "-m", "tts_ds", *words], cwd=work, env=environment, check=True, stdout=sys.stderr
        )
    return work / "run"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--before", metavar="COMMIT")
    parser.add_argument("--serve", nargs=2, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.serve:
        return serve(*arguments.serve)

    def environment(source: Path) -> dict[str, str]:
        return environment_for(source) | {"OMP_NUM_THREADS": "1", "CUDA_VISIBLE_DEVICES": ""}

    with tempfile.TemporaryDirectory(prefix="synthesis-speed-") as scratch:
        work = Path(scratch)
        ways = {"bf16": (ROOT, "bf16"), "fp32": (ROOT, "fp32")}
        oldest = source_of(arguments.before, work) if arguments.before else ROOT
        if arguments.before:
            ways["before"] = oldest, "default"
        run = write_run(work, environment(oldest))
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}
        command = [sys.executable, "-m", "benchmarks.speed.synthesis_speed", "--serve", run]
        servers = {
            name: subprocess.Popen([*command, way], env=environment(source), **pipes)
            for name, (source, way) in ways.items()
        }
        costs: dict[str, dict[str, list[float]]] = {texts: {name: [] for name in ways} for texts in TEXTS}
        for _ in range(ROUNDS):
            for texts, by_way in costs.items():
                for name, server in servers.items():
                    print(texts, file=server.stdin)
                    seconds, spoken = json.loads(server.stdout.readline())
                    by_way[name].append(seconds / spoken)
        for server in servers.values():
            server.communicate()

    figures = {}
    for texts, by_way in costs.items():
        medians = {name: statistics.median(rounds) for name, rounds in by_way.items()}
        figures[texts] = {
            name: {"seconds for a second": round(cost, 2), "over bf16": round(cost / medians["bf16"], 2)}
            for name, cost in medians.items()
        }
    return print(json.dumps(figures))


if __name__ == "__main__":
    main()
