"""`segment` and `score` on recordings that are joined from real clips, with known times, uneven pauses and noise.

    TTS_DS_CORPORA=DIR python -m benchmarks.quality.raw_recordings [cuts] [scores] [guide] [--work DIR] [--share X]

`cuts` and `scores` use the test sentences and the last twelve excerpts. The thresholds were set on others.
"""

import argparse
import json
import random
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import jiwer
import numpy as np
import torch
from transformers import WhisperProcessor

from tests.support import degraded
from tests.support.long_recordings import RATE, Spoken, excerpts, join, judged, sentences, subtitles
from tts_ds.audio.decode import decode
from tts_ds.audio.sound import Sound
from tts_ds.pretrained.asr import ASRModel, Utterance

ASR = "openai/whisper-base"
FIRST_EXCERPT = 34


def tts_ds(*words: object) -> Any:
    command = [sys.executable, "-m", "tts_ds", *map(str, words)]
    printed = subprocess.run(command, stdout=subprocess.PIPE, check=True, text=True).stdout
    return json.loads(printed) if "--json" in words else printed


def unseen_excerpts() -> list[Spoken]:
    return [clip for clip in excerpts() if int(clip.path.stem[3:]) >= FIRST_EXCERPT]


def cuts(work: Path, share: float = 1.0) -> None:
    """Print how well recordings are cut that are joined from this share of the clips."""
    read, others, turns, generator = sentences("test"), sentences("train")[1000:], unseen_excerpts(), random.Random(1)
    generator.shuffle(turns)
    read, turns = read[: round(share * len(read))], turns[: round(share * len(turns))]
    folder = work / "recordings"
    truth = {
        name: join(read, folder / f"{name}.flac", seed) for seed, name in enumerate(("subtitles", "book", "none"), 1)
    }
    truth |= {name: join(turns, folder / f"{name}.flac", 4) for name in ("turns-subtitles", "turns-none")}
    for name in ("subtitles", "turns-subtitles"):
        (folder / f"{name}.srt").write_text(subtitles(truth[name], seed=1))
    book = [clip.text for clip in read]
    for unread in others[: round(share * 11)]:
        book.insert(generator.randrange(len(book)), unread.text)
    (folder / "book.txt").write_text(
        f"Preface\n\n{' '.join(clip.text for clip in others[20:40])}\n\n{' '.join(book)}\n"
    )
    print(tts_ds("segment", folder, work / "corpus", "--asr", ASR, "--json"))

    lines = [json.loads(line) for line in (work / "corpus/segments.jsonl").read_text().splitlines()]
    by_name = {name: [line for line in lines if Path(line["recording"]).stem == name] for name in truth}
    print("| Recording | Clips | Speech kept | Cuts in pauses | Exact words | One speaker | Speakers |\n|" + "---|" * 7)
    for name, kept in by_name.items():
        shares = " | ".join(f"{share:.1%}" for share in judged(kept, truth[name]).values())
        print(f"| {name} | {len(kept)} | {shares} | {len({line['speaker'] for line in kept})} |", flush=True)

    recogniser, plain = ASRModel(ASR, "ASR"), WhisperProcessor.from_pretrained(ASR).tokenizer.normalize
    clips = [Utterance(Sound(decode(clip.path, RATE), RATE), clip.text, "en") for clip in read]
    alone = [clip.text for first in range(0, len(clips), 8) for clip in recogniser.transcribe(clips[first : first + 8])]
    for name, texts in (("on the clips", alone), ("after `segment`", [line["text"] for line in by_name["none"]])):
        reference = " ".join(plain(clip.text) for clip in read)
        print(f"WER {name}: {jiwer.wer(reference, ' '.join(map(plain, texts))):.3f}")


def scores(work: Path) -> None:
    generator = np.random.default_rng(1)
    clean = {
        f"clean-{index}": (decode(clip.path, RATE), clip.text)
        for index, clip in enumerate([*sentences("test")[:44], *unseen_excerpts()])
    }

    def changed(changes: Any) -> dict[str, Any]:
        return {
            name.replace("clean", change.__name__): (change(samples, generator), text)
            for change in changes
            for name, (samples, text) in clean.items()
        }

    found = {}
    for name, clips in (("clean", clean), ("worse", changed(degraded.WORSE)), ("copies", changed(degraded.COPIES))):
        tts_ds("prepare", degraded.write_corpus(work / name, clips), work / f"{name}-shards", "--held-out", 0)
    for name, shards in (("worse", ["worse"]), ("copies", ["clean", "copies"])):
        found[name] = tts_ds("score", *(work / f"{folder}-shards" for folder in shards), "--json")
    quality = {line["source"]: line["quality"] for summary in found.values() for line in summary["scores"]}

    def kind(name: str) -> np.ndarray:
        return np.array([value for source, value in quality.items() if source.startswith(name)])

    for change in degraded.WORSE:
        print(f"AUC of clean over {change.__name__}: {np.mean(kind('clean')[:, None] > kind(change.__name__)):.3f}")
    group = {source: source for source in quality} | {
        line["source"]: line["of"] for line in found["copies"]["duplicates"]
    }
    for change in degraded.COPIES:
        is_found = [group[f"{name}.flac"] == group[f"{name.replace('clean', change.__name__)}.flac"] for name in clean]
        print(f"recall of {change.__name__} copies: {np.mean(is_found):.3f} of {len(is_found)}")
    wrong = sum(source.partition("-")[2] != of.partition("-")[2] for source, of in group.items())
    print(f"taken for a copy of another clip, such as another reader's of its sentence: {wrong}")


def guide(work: Path) -> None:
    for chapter in range(3):
        placed = join(sentences("train")[100 * chapter :][:100], work / f"book/chapter-{chapter}.flac", chapter)
        (work / f"book/chapter-{chapter}.txt").write_text(" ".join(clip.text for clip in placed))
    print(tts_ds("segment", work / "book", work / "book-corpus"))
    tts_ds("prepare", work / "book-corpus", shards := work / "book-shards")
    print(tts_ds("score", shards), tts_ds("inspect", shards, "--min", "quality=3").rpartition("Scores")[2])
    tts_ds(
        "train", "flow-tiny", f"data.path={shards}", "data.min.quality=3", f"run.dir={work}/run", "train.stop_at=400"
    )
    print(tts_ds("status", work / "run"))


def main() -> None:
    parser, parts = (
        argparse.ArgumentParser(description=__doc__),
        {part.__name__: part for part in (cuts, scores, guide)},
    )
    parser.add_argument("parts", nargs="*", default=list(parts), help=", ".join(parts))
    parser.add_argument("--work", type=Path)
    parser.add_argument("--share", type=float, default=1.0, help="the share of the clips that `cuts` uses")
    arguments = parser.parse_args()
    torch.set_grad_enabled(False)
    for name in arguments.parts:
        work = (arguments.work or Path(tempfile.mkdtemp(prefix="raw-recordings-"))) / name
        shutil.rmtree(work, ignore_errors=True)
        if name == "cuts":
            cuts(work, arguments.share)
        else:
            parts[name](work)


if __name__ == "__main__":
    main()
