"""Measure how well `segment` tells speakers apart, within conversations and across recordings.

    TTS_DS_CORPORA=DIR python -m benchmarks.quality.speakers [turns] [linking] [scale] [--tuning] [--work DIR]

`turns` joins real readers into conversations, with turns of 1 to 6 s that end between any two words. Four in five are
0 to 300 ms apart, and the rest overlap by 100 to 500 ms. `linking` cuts twelve recordings of four readers. Both use
the test sentences and the last twelve excerpts. The thresholds were set on the clips and seeds of `--tuning`, and on
eleven more voices. One rule, for a voice with under 8 s of speech, was added after a first run of `linking`.
`scale` links made-up voices.
"""

import argparse
import contextlib
import io
import json
import shutil
import tempfile
import time
from collections import Counter, defaultdict
from collections.abc import Iterator
from itertools import combinations, cycle, pairwise
from pathlib import Path
from typing import Any

import numpy as np
import torch

from tests.support.conversations import Word, converse, made_up_voices, main_speaker, tallies, turn_subtitles
from tests.support.long_recordings import RATE, Spoken, excerpts, join, sentences, speech_of, subtitles
from tts_ds import cli
from tts_ds.audio.torchaudio_ops import forced_align
from tts_ds.segment.linking import link
from tts_ds.segment.texts.aligner import DEFAULT_ALIGNERS, CtcAligner

ASR = "openai/whisper-base"
FIRST_UNSEEN_EXCERPT = 34
VOICE_COUNTS = 12_500, 25_000, 50_000, 100_000


def readers(is_tuning: bool) -> dict[str, list[Spoken]]:
    """Return the clips of the four readers. Three read the same texts, so each starts at another of them."""
    found = {"K": sentences("train")[:40] if is_tuning else sentences("test")[:40]}
    for index, name in enumerate(("HS", "LJ", "WS")):
        clips = [clip for clip in excerpts() if clip.speaker == name]
        clips = [clip for clip in clips if (int(clip.path.stem[3:]) < FIRST_UNSEEN_EXCERPT) == is_tuning]
        first = index * len(clips) // 3
        found[name] = clips[first:] + clips[:first]
    return found


def words_of(clips: list[Spoken], aligner: CtcAligner) -> Iterator[Word]:
    """Yield the words of the clips, cut at the quietest moment between each two, with a pause after each clip."""
    for clip in clips:
        samples, texts, spellings = speech_of(clip.path).astype(np.float32), [], []
        for text in clip.text.split():
            if (letters := aligner.spell(text, "en")) or not texts:
                texts.append(text)
                spellings.append(letters)
            else:
                texts[-1] += f" {text}"
        emissions = aligner.emissions(samples)
        targets = torch.tensor([[letter for letters in spellings for letter in letters]])
        path = forced_align(emissions[None], targets, blank=aligner.blank)[0][0].numpy()
        onsets = np.flatnonzero((path != aligner.blank) & (np.diff(path, prepend=-1) != 0))
        onsets = np.rint((onsets + 0.5) * len(samples) / len(path)).astype(int)
        energy, cuts = np.convolve(samples**2, np.ones(RATE // 50), "same"), [0]
        for letter in np.cumsum([len(letters) for letters in spellings])[:-1]:
            start, end = (2 * onsets[letter - 1] + onsets[letter]) // 3, onsets[letter]
            cuts.append(start + int(energy[start:end].argmin()))
        samples = np.pad(samples, (0, round(0.35 * RATE)))
        for text, (start, end) in zip(texts, pairwise([*cuts, len(samples)]), strict=True):
            yield Word(text, samples[start:end])


def segmented(folder: Path) -> defaultdict[str, list[dict[str, Any]]]:
    """Run `segment` on a folder, and return its clips by the stem of their recording's name."""
    corpus = folder.with_name(f"{folder.name}-corpus")
    with contextlib.redirect_stdout(io.StringIO()):
        cli.main(["segment", str(folder), str(corpus), "--asr", ASR, "--language", "en", "--nproc", "1"])
    lines = defaultdict(list)
    for line in map(json.loads, (corpus / "segments.jsonl").read_text().splitlines()):
        lines[Path(line["recording"]).stem].append(line)
    return lines


def naming(lines: dict[str, list[dict[str, Any]]], truth: dict[str, list[Spoken]]) -> str:
    """Return the number of speakers, and the share of clips that are right when each reader has one of them."""
    counts = Counter((main_speaker(line, truth[name]), line["speaker"]) for name in truth for line in lines[name])
    taken, right = set(), 0
    for pair, count in counts.most_common():
        if taken.isdisjoint(pair):
            taken.update(pair)
            right += count
    return f"{len({speaker for _, speaker in counts})} | {right / counts.total():.1%}"


def turns(work: Path, is_tuning: bool) -> None:
    aligner = CtcAligner(DEFAULT_ALIGNERS["en"], torch.device("cpu"))
    words = {name: cycle(words_of(clips, aligner)) for name, clips in readers(is_tuning).items()}
    truth = {}
    for seed, names in enumerate([*combinations(words, 2), tuple(words)], 0 if is_tuning else 100):
        name = "-".join(names)
        truth[name] = converse({name: words[name] for name in names}, work / f"no text/{name}.flac", 45, seed)
    for kind in ("subtitles with names", "subtitles without names"):
        shutil.copytree(work / "no text", work / kind)
        for name, placed in truth.items():
            (work / kind / f"{name}.srt").write_text(turn_subtitles(placed, "without" not in kind))
    print("| Text | Clips | With one speaker | Speech kept | Speakers | Clips named right |\n|" + "---|" * 6)
    for kind in ("subtitles with names", "subtitles without names", "no text"):
        lines, total = segmented(work / kind), Counter[str]()
        for name, placed in truth.items():
            total.update(tallies(lines[name], placed))
        shares = f"{total['pure'] / total['clips']:.1%} | {total['kept'] / total['speech']:.1%}"
        print(f"| {kind} | {total['clips']} | {shares} | {naming(lines, truth)} |", flush=True)


def linking(work: Path, is_tuning: bool) -> None:
    truth = {}
    for reader, clips in readers(is_tuning).items():
        size = 6 if reader == "K" else len(clips) // 3
        for chapter, snr in enumerate((40, 30, 25)):
            path = work / f"recordings/{len(truth):02}.flac"
            truth[path.stem] = join(clips[chapter * size :][:size], path, len(truth), snr=snr)
            path.with_suffix(".srt").write_text(subtitles(truth[path.stem]))
    lines = segmented(work / "recordings")
    clips = [line for found in lines.values() for line in found]
    distinct = len({line["speaker"] for line in clips if line.get("distinct_voice")})
    print("| Recordings | Clips | Speakers | Clips named right | Speakers that can be held out |\n|" + "---|" * 5)
    print(f"| {len(truth)} | {len(clips)} | {naming(lines, truth)} | {distinct} |")


def scale(work: Path, is_tuning: bool) -> None:
    print("| Made-up voices | Processor seconds | Speakers | Speakers found | Voices right |\n|" + "---|" * 5)
    for count in VOICE_COUNTS:
        embeddings, truth = made_up_voices(count, seed=int(not is_tuning))
        started = time.process_time()
        found = link(embeddings, np.full(count, 60, np.float32)).speakers
        seconds = time.process_time() - started
        # A voice is right if its speaker was found whole, and with no other's voice.
        _, pair, sizes = np.unique(truth * count + found, return_inverse=True, return_counts=True)
        right = np.mean((sizes[pair] == np.bincount(truth)[truth]) & (sizes[pair] == np.bincount(found)[found]))
        print(f"| {count:,} | {seconds:.1f} | {len(set(truth)):,} | {len(set(found)):,} | {right:.1%} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parts = {part.__name__: part for part in (turns, linking, scale)}
    parser.add_argument("parts", nargs="*", default=list(parts), help=", ".join(parts))
    parser.add_argument("--tuning", action="store_true", help="use the clips and seeds that thresholds are set on")
    parser.add_argument("--work", type=Path, help="a folder in which to keep the recordings and their clips")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix="speakers-") as temporary:
        for name in arguments.parts:
            work = (arguments.work or Path(temporary)) / name
            shutil.rmtree(work, ignore_errors=True)
            parts[name](work, arguments.tuning)


if __name__ == "__main__":
    main()
