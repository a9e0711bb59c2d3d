"""Races flow-mini against matcha-tts and coqui-tts's Glow-TTS, in processor time from shards to a WER of 0.12.

    make race      (installs the peers, for this benchmark only)
    TTS_DS_CORPORA=DIR python -m benchmarks.quality.race [ENTRANT ...] [--seeds N ...] [--work DIR] [--plot FILE]

Every entrant has one thread, and the same clips, phonemes, mels, vocoder and judge. It is judged on the sentence test
at stops that lie a factor of √2 apart, until it reaches the target or `--limit`. flow-mini's time is that of the whole
command, started anew for each stop. A peer's is that of its preprocessing and its updates alone.

A small peer's rate and blanks are those with the lowest WER on the validation sentences after `--search-seconds`. A
second run with the same `--work` goes on where the first ended. The last line is JSON.
"""

import argparse
import json
import os
import tempfile
from collections.abc import Iterator
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import torch

from benchmarks.common import speech_test
from benchmarks.common.corpora import sentence_rows
from benchmarks.common.trials import once
from benchmarks.quality import sentence_test
from benchmarks.quality.race.corpus import Corpus
from benchmarks.quality.race.judging import error_rate
from benchmarks.quality.race.peer_run import PeerRun, Small
from benchmarks.quality.race.peers import PEERS
from benchmarks.quality.race.plot import plot
from tts_ds.inference.synthesizer import Synthesizer

TARGET = 0.12
OURS = "flow-mini"
ENTRANTS = [OURS, *(f"{peer}-{size}" for size in ("small", "published") for peer in PEERS)]
OUR_STOPS = (560, 800, 1130, 1600, 2260, 3000)
PEER_STOPS = (80, 113, 160, 226, 320, 453, 640, 905, 1280, 1810, 2560, 3620)
FIRST_RATES = (1e-3, 2e-3, 4e-3)
SEARCH_SENTENCES = 32

Stop = dict[str, Any]


class Race:
    """The entrants' runs in one folder, in which each stop is made and judged only once."""

    def __init__(self, arguments: argparse.Namespace) -> None:
        self.arguments, self.work = arguments, arguments.work / "race"
        self.texts = [text for _, text in sentence_rows("test")]
        self.shards = sentence_test.prepared(arguments.corpora, arguments.work)

    @cached_property
    def corpus(self) -> Corpus:
        run, _ = self._our_run(seed=0, updates=OUR_STOPS[0])
        return Corpus(self.shards, run)

    def stops(self, entrant: str, seed: int) -> list[Stop]:
        """Return an entrant's stops, up to the first that reaches the target."""
        made = []
        for stop in self._our_stops(seed) if entrant == OURS else self._peer_stops(entrant, seed):
            print(entrant, seed, stop, flush=True)
            made.append(stop)
            if reaches_target(stop):
                break
        return made

    def best_settings(self, peer: str) -> Small:
        """Return the small peer's best settings: first whether it has blanks, and then its rate.

        While the best rate is at an edge, the search goes on by factors of two.
        """
        has_blanks = min((True, False), key=lambda choice: self._trial(peer, Small(FIRST_RATES[1], choice)))
        rates = list(FIRST_RATES)
        while True:
            best = min(rates, key=lambda rate: self._trial(peer, Small(rate, has_blanks)))
            if min(rates) < best < max(rates):
                return Small(best, has_blanks)
            rates.append(2 * best if best == max(rates) else best / 2)

    def _our_run(self, seed: int, updates: int) -> tuple[Path, float]:
        trial = self.work / f"{OURS}-{seed}" / str(updates)
        asked = argparse.Namespace(recipe=OURS, overrides=[f"train.seed={seed}", f"train.stop_at={updates}"], nproc=1)
        return trial / "run", speech_test.timed_run(asked, self.shards, trial)["processor_seconds"]

    def _our_stops(self, seed: int) -> Iterator[Stop]:
        def judged(updates: int) -> Stop:
            run, seconds = self._our_run(seed, updates)
            speech = Synthesizer.load(run).speak(self.texts)
            return {"seconds": seconds, "updates": updates} | error_rate(self.texts, speech, TARGET)

        for updates in OUR_STOPS:
            yield once(self.work / f"{OURS}-{seed}" / f"{updates}.json", partial(judged, updates))

    def _peer_stops(self, entrant: str, seed: int) -> Iterator[Stop]:
        peer, size = entrant.rsplit("-", 1)
        small = self.best_settings(peer) if size == "small" else None

        def judged(seconds: int) -> Stop:
            run, reached = self._peer_at(peer, small, seed, seconds)
            return reached | error_rate(self.texts, run.speech(self.texts), TARGET)

        for seconds in PEER_STOPS:
            if seconds <= self.arguments.limit:
                yield once(self.work / f"{entrant}-{seed}" / f"{seconds}.json", partial(judged, seconds))

    def _trial(self, peer: str, small: Small) -> float:
        """Return a small peer's WER on validation sentences after the search's time."""
        seconds = self.arguments.search_seconds

        def judged() -> Stop:
            run, reached = self._peer_at(peer, small, 0, seconds)
            texts = self.corpus.validation_texts[:SEARCH_SENTENCES]
            return reached | error_rate(texts, run.speech(texts), float("inf"))

        error = once(self.work / f"{peer}-search" / f"{small}-{seconds}.json", judged)["wer"]
        print(f"{peer}, {small}: {error} on the validation sentences", flush=True)
        return error

    def _peer_at(self, peer: str, small: Small | None, seed: int, seconds: int) -> tuple[PeerRun, Stop]:
        run = PeerRun(peer, small, seed, self.corpus, self.work / "states")
        # With a state at every stop, the search's best run is also the first seed's.
        for earlier in PEER_STOPS[: PEER_STOPS.index(seconds)]:
            run.go_to(earlier)
        return run, run.go_to(seconds) | {"rate": run.rate, "has_blanks": run.has_blanks}


def reaches_target(stop: Stop) -> bool:
    return stop["wer"] <= TARGET


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("entrants", nargs="*", default=ENTRANTS, help=", ".join(ENTRANTS))
    parser.add_argument("--seeds", type=int, nargs="*", default=[0, 1])
    parser.add_argument("--limit", type=int, default=1280, help="the most seconds that a peer trains")
    parser.add_argument("--search-seconds", type=int, default=226, choices=PEER_STOPS)
    parser.add_argument("--work", type=Path, default=None)
    parser.add_argument("--plot", type=Path, help="draw WER against time into this picture")
    parser.set_defaults(corpora=Path(os.environ.get("TTS_DS_CORPORA", "")))
    arguments = parser.parse_args()
    arguments.work = (arguments.work or Path(tempfile.mkdtemp(prefix="race-"))).resolve()
    os.environ["OMP_NUM_THREADS"] = "1"
    torch.set_num_threads(1)

    race = Race(arguments)
    results = {entrant: [race.stops(entrant, seed) for seed in arguments.seeds] for entrant in arguments.entrants}
    if arguments.plot:
        plot(results, TARGET, arguments.plot)
    print("| Entrant | Seed | Reached the target | Processor seconds | Updates | WER then |\n" + "|---" * 6 + "|")
    for entrant, runs in results.items():
        for seed, (*_, last) in zip(arguments.seeds, runs, strict=True):
            reached = "yes" if reaches_target(last) else "no"
            print(f"| {entrant} | {seed} | {reached} | {last['seconds']:.0f} | {last['updates']} | {last['wer']:.3f} |")
    print(json.dumps(results))


if __name__ == "__main__":
    main()
