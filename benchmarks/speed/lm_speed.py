"""Times the lm family against a padded Trainer and against encoding in the loop, and `encode` against bare Mimi.

python -m benchmarks.speed.lm_speed [trainer] [loop] [encode] [--clips N]

It uses real sentences from $TTS_DS_CORPORA. The contenders of a race take turns, round by round, in one process.
"""

import argparse
import shutil
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

import numpy as np
import torch

from benchmarks.common.corpora import rows_of, shards_of
from benchmarks.speed.contenders import lm
from benchmarks.speed.contenders.trial import Done, one_round
from tts_ds.audio.codecs import load_extractor
from tts_ds.audio.decode import decode
from tts_ds.data.format.index import Index
from tts_ds.data.prepare import PrepareOptions
from tts_ds.distributed.rendezvous import join_world
from tts_ds.distributed.world import World
from tts_ds.encode import run
from tts_ds.encode.options import Options
from tts_ds.encode.parts import PartEncoder
from tts_ds.encode.store import FeatureStore

CODEC, ROUNDS, CLIPS_AN_UPDATE = "kyutai/mimi", 3, 5


def race(unit: str, contenders: Mapping[str, Callable[[], float]]) -> None:
    """Run the contenders in turns and print their rates. Each call does one round, and returns its amount of work."""
    rates: dict[str, list[float]] = {name: [] for name in contenders}
    for _ in range(ROUNDS + 1):
        for name, work in contenders.items():
            started = time.perf_counter()
            rates[name].append(work() / (time.perf_counter() - started))
    first = statistics.median(next(iter(rates.values()))[1:])
    for name, (_, *timed) in rates.items():
        shown = ", ".join(f"{rate:.4g}" for rate in timed)
        print(f"{name}: {shown} {unit} a second. The first has {first / statistics.median(timed):.2f} times that.")


def tokens(updates: Iterator[Done]) -> Callable[[], float]:
    return lambda: sum(done.frames for done in one_round(updates))


def count(updates: Iterator[Done]) -> Callable[[], float]:
    return lambda: len(one_round(updates))


def race_against_encoding(world: World, recipe: str, keys: list[str]) -> None:
    """Race a recipe on stored codes against the same recipe with its audio encoded in the training loop."""
    families = {f"{recipe} on stored codes": "lm", "encoding in the loop": f"{lm.__name__}:EncodingLM"}
    contexts = {
        name: lm.context_for(world, recipe, *keys, f"model.family={family}") for name, family in families.items()
    }
    race("updates", {name: count(lm.ours(context)) for name, context in contexts.items()})


def race_encoders(rows: list[tuple[str, str]], shards: Path, device: torch.device) -> None:
    """Race `encode` against bare Mimi, without the time in which either loads the codec."""
    codec = load_extractor(CODEC, "codec").to(device)
    features, index = codec.features(), Index(shards)
    codec.keep_codebooks(8)
    clips = sorted((decode(Path(path), codec.sample_rate) for path, _ in rows), key=len)
    seconds = sum(map(len, clips)) / codec.sample_rate

    def command() -> float:
        shutil.rmtree(shards / "features", ignore_errors=True)
        store = FeatureStore(index, "codes", features, 8)
        list(PartEncoder(store, codec, device, run.default_batch_seconds(device)).encode(range(store.parts)))
        store.finish()
        return seconds

    def bare(size: int) -> Callable[[], float]:
        groups = [clips[first : first + size] for first in range(0, len(clips), size)]
        batches = [np.stack([np.pad(clip, (0, len(group[-1]) - len(clip))) for clip in group]) for group in groups]

        @torch.inference_mode()
        def work() -> float:
            for batch in batches:
                codec.model.encode(torch.from_numpy(batch)[:, None].to(device), num_quantizers=8).audio_codes.cpu()
            return seconds

        return work

    race("s of audio", {"encode": command} | {f"bare Mimi, batches of {size}": bare(size) for size in (1, 2, 8)})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("races", nargs="*", default=["trainer", "loop", "encode"])
    parser.add_argument("--clips", type=int, default=24, help="in a round (default: 24)")
    arguments = parser.parse_args()
    races, clips = arguments.races, arguments.clips
    with tempfile.TemporaryDirectory() as name, join_world() as world:
        work = Path(name)
        rows = rows_of("sentences", work)[:clips]
        shards = shards_of(rows, work, PrepareOptions(held_out=0, workers=1))
        run.encode(Options(str(shards), CODEC))
        seconds = Index(shards).summary.seconds * CLIPS_AN_UPDATE / clips
        keys = [f"data.path={shards}", f"run.dir={work}/run", f"data.batch_seconds={seconds}"]
        keys += ["train.compile=false", "data.group_seconds=5", "data.neighbours=1"]
        if "trainer" in races:
            context = lm.context_for(world, "lm-small", *keys)
            sorting = {"train_sampling_strategy": "group_by_length"}
            peers = {"Trainer": lm.trainer(context), "Trainer, grouped by length": lm.trainer(context, **sorting)}
            race("tokens", {name: tokens(updates) for name, updates in {"lm-small": lm.ours(context), **peers}.items()})
        if "loop" in races:
            for recipe in ("lm-tiny", "lm-small"):
                race_against_encoding(world, recipe, [*keys, "audio.sample_rate=24000"])
        if "encode" in races:
            race_encoders(rows, shards, world.device)


if __name__ == "__main__":
    main()
