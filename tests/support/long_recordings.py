"""Long recordings joined from real clips, with known times, uneven pauses and noise; and how cuts are judged."""

import csv
import os
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import soundfile

from tts_ds.audio.decode import decode
from tts_ds.text.comparison.words import plain

RATE = 16_000
CORPORA = Path(os.environ.get("TTS_DS_CORPORA", "no corpora"))
# A cut may lie this far inside speech, whose edges are not sharp.
SLACK = 0.05


@dataclass
class Spoken:
    path: Path
    text: str
    speaker: str
    # Of its speech, in the long recording.
    start: float = 0
    end: float = 0


def sentences(split):
    lines = (CORPORA / "sentences" / split / "metadata.csv").read_text().splitlines()[1:]
    return [
        Spoken(CORPORA / "sentences" / split / path, text, "K") for path, text in (line.split("|") for line in lines)
    ]


def excerpts():
    with (CORPORA / "excerpts/metadata.csv").open(encoding="utf-8") as file:
        rows = list(csv.DictReader(file))
    return [Spoken(CORPORA / "excerpts" / row["file_name"], row["transcription"], row["file_name"][:2]) for row in rows]


def speech_of(path):
    """Return a clip's samples at a fixed loudness, without the silence at its ends."""
    samples = decode(path, RATE)
    energy = np.convolve(samples**2, np.ones(RATE // 50), "same")
    first, *_, last = np.flatnonzero(energy > 10 ** (-3.5) * energy.max())
    return 0.06 * samples[first:last] / samples[first:last].std()


def join(clips, path, seed=0, pauses=(0.3, 1.5), snr=30):
    """Write the clips as one recording, with random pauses and noise, and return them with their times."""
    generator, placed = np.random.default_rng(seed), []
    path.parent.mkdir(parents=True, exist_ok=True)
    with soundfile.SoundFile(path, "w", RATE, 1) as file:

        def write(samples):
            file.write(np.clip(samples + 0.06 * 10 ** (-snr / 20) * generator.standard_normal(len(samples)), -1, 1))
            return file.frames / RATE

        for clip in clips:
            start = write(np.zeros(round(generator.uniform(*pauses) * RATE)))
            placed.append(Spoken(clip.path, clip.text, clip.speaker, start, write(speech_of(clip.path))))
        write(np.zeros(RATE))
    return placed


def subtitles(placed, seed=0, error=1.0):
    """Return SRT in which a long sentence takes two cues, and every time is off."""
    generator, cues = np.random.default_rng(seed), []
    for clip in placed:
        words, middle = clip.text.split(), (clip.start + clip.end) / 2
        halves = [(clip.start, middle, words[: len(words) // 2]), (middle, clip.end, words[len(words) // 2 :])]
        for *times, part in halves if len(words) > 10 else [(clip.start, clip.end, words)]:
            times = [round(1000 * max(0, time + generator.uniform(-error, error))) for time in times]
            clocks = [f"{t // 3600000:02}:{t // 60000 % 60:02}:{t // 1000 % 60:02},{t % 1000:03}" for t in times]
            cues.append(f"{len(cues) + 1}\n{' --> '.join(clocks)}\n{' '.join(part)}\n")
    return "\n".join(cues)


def overlap(line, clip):
    return max(0, min(line["end"], clip.end) - max(line["start"], clip.start))


def within(line, placed):
    return [clip for clip in placed if overlap(line, clip) > 2 * SLACK]


def judged(lines, placed):
    """Return the shares of the speech that was kept, and of the cuts and clips that are right.

    Only the pauses between the joined clips count as true, and only whole sentences as a clip's right words.
    """
    cuts = [line[edge] for line in lines for edge in ("start", "end")]
    texts = [" ".join(clip.text for clip in within(line, placed)) for line in lines]
    return {
        "kept": sum(overlap(line, clip) for line in lines for clip in placed) / sum(it.end - it.start for it in placed),
        "in pauses": np.mean([not any(it.start + SLACK < cut < it.end - SLACK for it in placed) for cut in cuts]),
        "exact": np.mean([plain(line["text"]) == plain(text) for line, text in zip(lines, texts, strict=True)]),
        "one speaker": np.mean([len({clip.speaker for clip in within(line, placed)}) == 1 for line in lines]),
    }
