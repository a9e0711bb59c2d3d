"""What a second `tts-ds eval` of the same clips costs, and what `--clips` costs on a long list.

    python -m benchmarks.speed.repeated_eval MODEL CORPUS --beside COMMIT [FLAG ...]

Evaluates MODEL once with the code of COMMIT, which must be able to open it, and twice with today's, starting from an
empty cache. Further flags go to `eval`. Times are the processor seconds of the whole command. The status is 1 if the
second run differs from the first, or takes over 40% of the time that COMMIT does.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from huggingface_hub.constants import HF_HOME

from benchmarks.common.commits import ROOT, environment_for, source_of, timed_command

MOST_SHARE_OF_TIME = 0.4
LIST_ROWS = 200_000
_SAMPLING = """
import sys, time
from tts_ds.evaluation.corpus import list_clips
from tts_ds.evaluation.options import Options
started = time.process_time()
list_clips(Options("", sys.argv[1], clips=1000))
print(time.process_time() - started)
"""


def sampling_microseconds(source: Path, work: Path) -> float:
    """Return the time for each row that the package in `source` takes to sample 1,000 clips of a long list."""
    listing = work / "metadata.csv"
    rows = (f"wavs/{number}.wav|This is sentence {number}.\n" for number in range(LIST_ROWS))
    listing.write_text("audio_file|text\n" + "".join(rows))
    seconds = subprocess.check_output([sys.executable, "-c", _SAMPLING, listing], env=environment_for(source))
    return 1e6 * float(seconds) / LIST_ROWS


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model", help="a run or a bundle")
    parser.add_argument("corpus", help="the clips to evaluate on")
    parser.add_argument("--beside", metavar="COMMIT", required=True, help="the commit to compare with")
    parser.add_argument("--work", type=Path, help="keep that commit's code here, and use it again")
    arguments, flags = parser.parse_known_args()
    with tempfile.TemporaryDirectory() as scratch:
        # The downloaded models stay where they are.
        os.environ |= {"HF_HOME": HF_HOME, "XDG_CACHE_HOME": scratch}
        before = source_of(arguments.beside, arguments.work or Path(scratch))
        found, seconds = {}, {}
        for name, source in {arguments.beside: before, "today, first": ROOT, "today, second": ROOT}.items():
            words = "eval", arguments.model, arguments.corpus, "--json", "--nproc", 1, *flags
            printed, seconds[name] = timed_command(source, *words)
            found[name] = json.loads(printed)
        print(
            "| Code | Clips | Seconds | Share | WER | Floor's WER | Recordings' WER | Floor's MOS |\n"
            + "|---" * 8
            + "|"
        )
        for name, result in found.items():
            floor, share = result["floor"], seconds[name] / seconds[arguments.beside]
            cells = result["clips"], seconds[name], share, result["wer"], floor["wer"], result["recordings"]["wer"]
            shown = ("" if cell is None else f"{cell:.3g}" for cell in (*cells, floor["mos"]))
            print(f"| {name} | " + " | ".join(shown) + " |")
        for name, source in {arguments.beside: before, "today": ROOT}.items():
            print(
                f"--clips 1000, {name}: {sampling_microseconds(source, Path(scratch)):.1f} µs for each row of the list"
            )
    is_quick = seconds["today, second"] <= MOST_SHARE_OF_TIME * seconds[arguments.beside]
    return int(not (is_quick and found["today, second"] == found["today, first"]))


if __name__ == "__main__":
    sys.exit(main())
