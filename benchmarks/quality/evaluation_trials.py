"""Runs two trials of evaluation, on strings of spoken digits.

    TTS_DS_CORPORA=DIR python -m benchmarks.quality.evaluation_trials agreement RUN [--test N] [--work DIR]
    TTS_DS_CORPORA=DIR python -m benchmarks.quality.evaluation_trials over-training [KEY=VALUE ...] [--work DIR]

`agreement` compares `tts-ds eval` with the digit test's own whisper and jiwer code on what `synth` writes. RUN speaks
digits: the digit test leaves such a run. `over-training` trains flow-tiny on 100 clips for far too long, and checks
that it is flagged and that its best checkpoint is not its last. It goes by the validation loss: for the error rate, add
`eval.asr=openai/whisper-base eval.spell_digits=true eval.best_by=wer`. The status is 1 if a trial fails. Needs [eval].
"""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import jiwer

from benchmarks.common.corpora import rows_of, shards_of
from benchmarks.common.trials import JUDGE, JUDGE_RATE, python
from benchmarks.quality.digit_test import Judge
from tts_ds.audio.decode import decode
from tts_ds.data.prepare import PrepareOptions
from tts_ds.runs.folder import RunFolder
from tts_ds.runs.jsonl import read_lines

# About the standard error of a word error rate on these 120 strings.
MAX_DIFFERENCE = 0.02
TRAINED_CLIPS, HELD_OUT_CLIPS = 100, 48
OVER_TRAINING = [
    "train.updates=4000",
    "data.batch_seconds=16",
    "optimizer.schedule=constant",
    "monitor.enabled=false",
    "eval.every=250",
    "eval.best_by=loss",
]


def tts_ds_json(*words: object) -> dict[str, Any]:
    command = [sys.executable, "-m", "tts_ds", *map(str, words), "--json"]
    return json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)


def agreement(run: str, strings: int, work: Path) -> dict[str, Any]:
    rows_of("digits", work)
    corpus = work / "digit-strings" / "test" / "first.csv"
    header, *rows = corpus.with_name("metadata.csv").read_text().splitlines()[: 1 + strings]
    corpus.write_text("\n".join([header, *rows]) + "\n")
    texts = [row.split("|")[1] for row in rows]
    ours = tts_ds_json("eval", run, corpus, "--asr", JUDGE, "--spell-digits")
    print(json.dumps(ours), file=sys.stderr)
    (work / "texts.txt").write_text("\n".join(texts) + "\n")
    python("-m", "tts_ds", "synth", run, "--texts", work / "texts.txt", "--out", work / "speech")
    heard = Judge().transcribe(
        [decode(work / "speech" / f"{index:05d}.wav", JUDGE_RATE) for index in range(len(texts))]
    )
    (work / "heard.json").write_text(json.dumps(list(zip(texts, heard, strict=True))))
    separate = {"wer": jiwer.wer(texts, heard), "cer": jiwer.cer(texts, heard)}
    return {
        "eval": {name: ours[name] for name in ("wer", "cer", "intervals", "runaways", "floor")},
        "separate": separate,
        "passed": all(abs(ours[name] - value) <= MAX_DIFFERENCE for name, value in separate.items()),
    }


def over_training(overrides: list[str], work: Path) -> dict[str, Any]:
    rows = rows_of("digits", work)[: TRAINED_CLIPS + HELD_OUT_CLIPS]
    shards = shards_of(rows, work / "few", PrepareOptions(held_out=HELD_OUT_CLIPS, workers=1))
    run = RunFolder(work / "over-trained")
    python(
        "-m", "tts_ds", "train", "flow-tiny", f"data.path={shards}", f"run.dir={run.path}", *OVER_TRAINING, *overrides
    )
    for line in read_lines(run.evaluations):
        figures = "  ".join(f"{name} {figure['value']:.3f}" for name, figure in line["figures"].items())
        print(f"update {line['update']:>5}  {figures}  {'flagged' if line['worse_since'] else ''}")
    status = tts_ds_json("status", run.path)
    return {
        "best": run.best.resolve().name,
        "last": run.saved()[-1].name,
        "worse_since": status["evaluation"]["worse_since"],
        "passed": status["getting_worse"] and run.best.resolve(strict=True) != run.saved()[-1].resolve(),
    }


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("trial", choices=("agreement", "over-training"))
    parser.add_argument("words", nargs="*", metavar="RUN | KEY=VALUE")
    parser.add_argument("--test", type=int, default=120, help="how many test strings, for the agreement")
    parser.add_argument("--work", type=Path, help="keep the corpus and the run here")
    arguments = parser.parse_intermixed_args()
    if arguments.trial == "agreement" and len(arguments.words) != 1:
        parser.error("Give one run that speaks digits.")
    work = (arguments.work or Path(tempfile.mkdtemp(prefix="evaluation-trials-"))).resolve()
    is_agreement = arguments.trial == "agreement"
    result = (
        agreement(arguments.words[0], arguments.test, work) if is_agreement else over_training(arguments.words, work)
    )
    print(json.dumps(result))
    return 0 if result["passed"] else 1


if __name__ == "__main__":
    sys.exit(main())
