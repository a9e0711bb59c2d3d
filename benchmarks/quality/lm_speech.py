"""Trains lm-tiny from scratch and judges it by Whisper on unseen texts, then trains it on shuffled transcripts.

python -m benchmarks.common.piper_corpus WORK/piper; python -m benchmarks.quality.lm_speech WORK [KEY=VALUE ...]

A step is skipped where WORK has its result. It also compares the export's plain `generate` with our greedy codes.
"""

import json
import random
import subprocess
import sys
import time
from pathlib import Path

import torch

from benchmarks.common.corpora import shards_of
from tts_ds.batch import Draws
from tts_ds.contract import SpeakOptions
from tts_ds.data.prepare import PrepareOptions
from tts_ds.inference.loading import open_model

SHUFFLED_CLIPS, COMPARED_TEXTS = 800, 20


def tts_ds(*words: object) -> str:
    return subprocess.run(
        [sys.executable, "-m", "tts_ds", *map(str, words)], stdout=subprocess.PIPE, text=True, check=True
    ).stdout


def rows_in(folder: Path) -> list[tuple[str, str]]:
    cells = (line.split("|") for line in (folder / "metadata.csv").read_text(encoding="utf-8").splitlines()[1:])
    return [(str(folder / audio), text) for audio, text in cells]


def trained(rows: list[tuple[str, str]], folder: Path, *keys: str) -> Path:
    shards, run = shards_of(rows, folder, PrepareOptions(language="en", workers=1)), folder / "run"
    tts_ds("encode", shards, "--codec", "kyutai/mimi", "--nproc", 2)
    started = time.monotonic()
    launcher = [Path(sys.executable).with_name("deepspeed"), "--num_gpus", "1", "--module", "tts_ds.train"]
    subprocess.run(
        [*launcher, "lm-tiny", f"data.path={shards}", f"run.dir={run}", *keys], check=True, stdout=sys.stderr
    )
    verdict = open_model(run).verdict
    print(f"{folder.name}: {(time.monotonic() - started) / 60:.1f} min, {verdict['state']} since {verdict['since']}")
    print(f"  {verdict['summary']}", *verdict["evidence"][:2], sep="\n  ", flush=True)
    return run


def same_greedy_codes(run: Path, texts: list[str]) -> int:
    from transformers import AutoModelForCausalLM, AutoTokenizer

    if not (folder := run.with_name("stock")).exists():
        tts_ds("export", run, folder, "--format", "transformers")
    stock, tokenizer = AutoModelForCausalLM.from_pretrained(folder), AutoTokenizer.from_pretrained(folder)
    stored, first, same = open_model(run), json.loads((folder / "speech.json").read_bytes())["first_code"], 0
    model, draws = stored.model(), Draws([0], 0, torch.device("cpu"))
    for text in texts:
        codes = model.speak([stored.tokenizer.encode(text)], None, draws, SpeakOptions(temperature=0))[0].target
        prompt = tokenizer.apply_chat_template(
            [{"role": "user", "content": text}], return_dict=True, return_tensors="pt"
        )
        ids = stock.generate(**prompt, do_sample=False, max_new_tokens=codes.numel())[0, prompt["input_ids"].shape[1] :]
        same += torch.equal(ids - first, model.layout.ids(codes).flatten())
    return same


def main(work: Path, *keys: str) -> None:
    rows, test = rows_in(work / "piper/train"), work / "piper/test"
    run = trained(rows, work / "sound", *keys)
    print(tts_ds("eval", run, test, "--asr", "openai/whisper-base", "--language", "en"), flush=True)
    same = same_greedy_codes(run, [text for _, text in rows_in(test)[:COMPARED_TEXTS]])
    print(f"Plain `generate` on the export gave our greedy codes for {same} of {COMPARED_TEXTS} texts.", flush=True)
    paths, texts = zip(*rows[:SHUFFLED_CLIPS], strict=True)
    shuffled = list(zip(paths, random.Random(0).sample(texts, len(texts)), strict=True))
    trained(shuffled, work / "shuffled", *keys, "train.stop_at=400")


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve(), *sys.argv[2:])
