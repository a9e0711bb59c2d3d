"""Runs the examples of the monitor in other packages' loops, and checks their verdicts and their losses.

    TTS_DS_CORPORA=DIR python -m benchmarks.proofs.monitor_examples [f5_tts] [transformers] [--work DIR]

They train on the digit strings. The status is 1 if a verdict is wrong or a loss differs. Needs `make .venv/.f5`.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from benchmarks.common.corpora import rows_of
from benchmarks.common.trials import once

EXAMPLES = Path(__file__).parents[2] / "examples"
# Flags, and the verdict or the cause that they should end in.
CASES = {
    "true": ([], "learning"),
    "shuffled": (["--fault", "shuffled", "--steps", "400"], "transcripts_mismatch"),
    "disconnected": (["--fault", "disconnected", "--steps", "300"], "text_not_connected"),
}
STEPS_COMPARED = 220


def lines_of(example: str, flags: list[str], work: Path) -> list[dict[str, Any]]:
    command = [sys.executable, EXAMPLES / f"monitor_{example}.py", work / "digit-strings/train/metadata.csv", *flags]
    record = work / "examples" / f"{example}{''.join(flags)}.json"
    output = once(record, lambda: subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout)
    return [json.loads(line) for line in output.splitlines() if line.startswith("{")]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("examples", nargs="*", default=["f5_tts", "transformers"])
    parser.add_argument("--work", type=Path, help="keep the corpus and finished runs here, and use them again")
    arguments = parser.parse_args()
    work, misses = arguments.work or Path(tempfile.mkdtemp(prefix="monitor-examples-")), 0
    rows_of("digits", work)
    for example in arguments.examples:
        for case, (flags, expected) in CASES.items():
            probes = [line for line in lines_of(example, flags, work) if "state" in line]
            found = [line["cause"] or line["state"] for line in probes]
            since = probes[found.index(found[-1])]["step"]
            misses += found[-1] != expected or not set(found) <= {"too_early", expected}
            print(f"{example}, {case}: {found[-1]} from step {since}, with a last gap of {probes[-1]['gap']:.1%}")
        watched, unwatched = (
            [line["loss"] for line in lines_of(example, flags, work)[:STEPS_COMPARED]]
            for flags in ([], ["--unwatched", "--steps", str(STEPS_COMPARED)])
        )
        misses += watched != unwatched
        print(f"{example}: the first {len(unwatched)} losses are {'equal' if watched == unwatched else 'NOT equal'}")
    return int(misses > 0)


if __name__ == "__main__":
    sys.exit(main())
