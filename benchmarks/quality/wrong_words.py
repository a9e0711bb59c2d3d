"""Measure how many sentences `segment` keeps when their text is right, and when one short word in it is changed.

    TTS_DS_CORPORA=DIR python -m benchmarks.quality.wrong_words [--set report|further|tuning] [--work DIR]

The limits in tts_ds/segment/texts/fitting.py were chosen on `tuning`: 200 training sentences and the first eight
excerpts of each reader. `report` has the test sentences and the other twelve excerpts, and `further` has 150 other
training sentences. Each reader's clips are joined into one recording, which is segmented with its right text, and with
a word changed in every other sentence.
"""

import argparse
import contextlib
import hashlib
import io
import json
import random
import re
import shutil
import tempfile
from pathlib import Path
from unittest import mock

import torch

from tests.support.long_recordings import Spoken, excerpts, join, sentences
from tts_ds.cli import main as tts_ds
from tts_ds.segment.pauses import Samples
from tts_ds.segment.texts.aligner import CtcAligner

PAIRS = "he/she his/her and/or the/a i/we in/on was/is of/for him/them at/to this/that had/has you/they"
SWAPS = {one: other for pair in PAIRS.split() for one, other in (pair.split("/"), pair.split("/")[::-1])}
FIRST_REPORTED_EXCERPT = 34


def readers(name: str) -> dict[str, list[Spoken]]:
    """Return each reader's clips in the set of this name."""
    if name == "further":
        return {"sentences": sentences("train")[3::7][:150]}
    is_report = name == "report"
    found = {"sentences": sentences("test") if is_report else sentences("train")[::7][:200]}
    for clip in excerpts():
        if (int(clip.path.stem[3:]) >= FIRST_REPORTED_EXCERPT) == is_report:
            found.setdefault(clip.speaker, []).append(clip)
    return found


def changed(text: str, generator: random.Random) -> str:
    """Return the text with one short word swapped for its partner, or as it is if it has none."""
    words = [word for word in re.finditer(r"(?<!\S)\w+(?![\w'’.-])", text) if word[0].lower() in SWAPS]
    if not words:
        return text
    word = generator.choice(words)
    other = SWAPS[word[0].lower()]
    if other == "i" or word.start() == 0:
        other = other.capitalize()
    return text[: word.start()] + other + text[word.end() :]


def kept_text(recording: Path, texts: list[str]) -> str:
    """Segment the recording with these sentences as its text, and return the text of all the clips that are kept."""
    recording.with_suffix(".txt").write_text("\n".join(texts))
    corpus = recording.parent.with_name("corpus")
    shutil.rmtree(corpus, ignore_errors=True)
    with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()) as log:
        if tts_ds(["segment", str(recording), str(corpus), "--language", "en", "--device", "cpu"]):
            raise SystemExit(log.getvalue())
    return " ".join(json.loads(line)["text"] for line in (corpus / "segments.jsonl").read_text().splitlines())


def measure(name: str, work: Path) -> None:
    """Print a row for each reader of the set, and one for all of them."""
    totals = [0, 0, 0, 0]
    print("| Reader | Right sentences kept | Changed sentences kept |\n|---|---|---|")
    for reader, clips in readers(name).items():
        recording, generator = work / "recordings" / f"{name}-{reader}.flac", random.Random(0)
        join(clips, recording, seed=1, pauses=(0.4, 0.9))
        right = [clip.text for clip in clips]
        kept = kept_text(recording, right)
        counts = [sum(text in kept for text in right), len(right), 0, 0]
        for parity in (0, 1):
            texts = [changed(text, generator) if index % 2 == parity else text for index, text in enumerate(right)]
            kept = kept_text(recording, texts)
            wrong = [text for text in texts if text not in right]
            counts[2] += sum(text in kept for text in wrong)
            counts[3] += len(wrong)
        totals = [total + count for total, count in zip(totals, counts, strict=True)]
        print_row(reader, *counts)
    print_row("all", *totals)


def print_row(reader: str, right_kept: int, right: int, wrong_kept: int, wrong: int) -> None:
    shares = (f"{kept} of {count} ({kept / count:.1%})" for kept, count in ((right_kept, right), (wrong_kept, wrong)))
    print(f"| {reader} | {' | '.join(shares)} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--set", choices=("report", "further", "tuning"), default="report", help="the sentences")
    parser.add_argument("--work", type=Path, help="a folder that keeps the aligner's emissions between runs")
    arguments = parser.parse_args()
    work = arguments.work or Path(tempfile.mkdtemp(prefix="wrong-words-"))
    (work / "emissions").mkdir(parents=True, exist_ok=True)
    compute = CtcAligner.emissions

    def cached(aligner: CtcAligner, samples: Samples) -> torch.Tensor:
        path = work / "emissions" / f"{hashlib.sha256(samples.tobytes()).hexdigest()}.pt"
        if not path.exists():
            torch.save(compute(aligner, samples), path)
        emissions: torch.Tensor = torch.load(path)
        return emissions

    with mock.patch.object(CtcAligner, "emissions", cached):
        measure(arguments.set, work)


if __name__ == "__main__":
    main()
