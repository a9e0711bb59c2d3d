"""Conversations joined from readers' clips, with short turns and some overlap, and how their cuts are judged."""

from dataclasses import dataclass

import numpy as np
import soundfile

from tests.support.long_recordings import RATE, Spoken, overlap, within


@dataclass
class Word:
    """A written word, and its audio up to the next word."""

    text: str
    samples: np.ndarray


def trimmed(samples):
    """Return the samples without the silence at their ends."""
    energy = np.convolve(samples**2, np.ones(RATE // 100), "same")
    first, *_, last = np.flatnonzero(energy > 1e-3 * energy.max())
    return samples[first:last]


def converse(readers, path, seconds, seed, turns=(1, 6), gaps=(0, 0.3), overlapping=0.2):
    """Write a conversation in which each reader goes on through an iterator of words, and return its turns.

    `overlapping` is the share of turns that start 0.1 to 0.5 s before the last one ends. There is noise at -30 dB.
    """
    generator, placed, time = np.random.default_rng(seed), [], 0.5
    sound = np.zeros(round(seconds + turns[1] + 5) * RATE)
    while time < seconds:
        name = str(generator.choice([name for name in readers if not placed or name != placed[-1].speaker]))
        length, words = generator.uniform(*turns) * RATE, []
        # A word lasts about 0.3 s, so this is the count that comes nearest.
        while sum(len(word.samples) for word in words) < length - 0.15 * RATE:
            words.append(next(readers[name]))
        samples = trimmed(np.concatenate([word.samples for word in words]))
        sound[round(time * RATE) :][: len(samples)] += samples
        placed.append(Spoken(path, " ".join(word.text for word in words), name, time, time + len(samples) / RATE))
        gap = -generator.uniform(0.1, 0.5) if generator.random() < overlapping else generator.uniform(*gaps)
        time = placed[-1].end + gap
    sound = sound[: round((placed[-1].end + 0.5) * RATE)]
    path.parent.mkdir(parents=True, exist_ok=True)
    soundfile.write(path, np.clip(sound + 0.06 * 10**-1.5 * generator.standard_normal(len(sound)), -1, 1), RATE)
    return placed


def turn_subtitles(placed, with_names):
    """Return SRT with a cue for each turn."""
    cues = []
    for number, turn in enumerate(placed, 1):
        clocks = [f"00:{time // 60:02.0f}:{time % 60:06.3f}".replace(".", ",") for time in (turn.start, turn.end)]
        name = f"{turn.speaker}: " if with_names else ""
        cues.append(f"{number}\n{' --> '.join(clocks)}\n{name}{turn.text}\n")
    return "\n".join(cues)


def main_speaker(line, placed):
    """Return the reader who has the most speech in a clip."""
    return max(placed, key=lambda turn: overlap(line, turn)).speaker


def tallies(lines, placed):
    """Count the clips, those with at most 0.1 s of any other speaker, and the seconds of speech kept and in all."""
    kept = sum(overlap(line, turn) for line in lines for turn in placed if turn.speaker == main_speaker(line, placed))
    pure = sum(len({turn.speaker for turn in within(line, placed)}) == 1 for line in lines)
    return {"clips": len(lines), "pure": pure, "kept": kept, "speech": sum(turn.end - turn.start for turn in placed)}


def made_up_voices(count, seed):
    """Return (count, 256) embeddings and the speaker of each, who has four of them on average.

    Like Resemblyzer's, those of one speaker have a cosine of about 0.93, and those of two about 0.6.
    """
    generator = np.random.default_rng(seed)
    speakers = generator.integers(count // 4, size=count)
    shared, personal, passing = (generator.standard_normal((rows, 256), np.float32) for rows in (1, count // 4, count))
    shared *= 16 / np.linalg.norm(shared)
    return (0.6**0.5 * shared + 0.33**0.5 * personal[speakers] + 0.07**0.5 * passing).astype(np.float32), speakers
