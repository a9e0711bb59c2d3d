"""The `encode` command from start to end: load the codec, encode this rank's clips, and write the index."""

import json
import shlex

import torch

from tts_ds.audio.codecs import Codec, Extractor, load_extractor
from tts_ds.data.format import storage
from tts_ds.data.format.index import Index
from tts_ds.data.inspection import open_finished
from tts_ds.distributed.devices import claim_alone
from tts_ds.encode.options import DEFAULT_CODEBOOKS, Options
from tts_ds.encode.parts import PartEncoder
from tts_ds.encode.store import FeatureStore
from tts_ds.errors import UserError
from tts_ds.jobs.share import Share
from tts_ds.utils.console import log, print_result


def default_batch_seconds(device: torch.device) -> float:
    """Return the seconds of audio to put in a batch.

    A CPU is fastest with one clip for each thread, whose activations then stay in its caches.
    """
    return 240 if device.type == "cuda" else 4 * torch.get_num_threads()


def encode(options: Options) -> None:
    """Encode this rank's share of the clips. The rank that finds all the work done also writes the index."""
    share, index = Share.of_this_process(options.part), open_finished(options.shards)
    if not index.summary.has_audio:
        raise UserError(
            f"{index.location} holds codes and no audio, so there is nothing to encode. Train on it as it is."
        )
    storage.check_writable(index.location)
    device = claim_alone(options.device)
    extractor = load_extractor(options.codec, "--codec")
    store = FeatureStore(index, extractor.name, extractor.features(), _channels(extractor, options.codebooks))
    if not store.is_finished():
        seconds = options.batch_seconds or default_batch_seconds(device)
        encoder = PartEncoder(store, extractor.to(device), device, seconds)
        if share.is_main:
            log.info(f"encoding the {len(index):,} clips of {index.location} with {store.features}")
        share.work([1] * store.parts, store.finished_parts, encoder.encode)
        if share.is_main:
            store.finish()
    if share.is_main:
        _print_summary(store, share, options)


def _channels(extractor: Extractor, wanted: int | None) -> int:
    """Return how many of the extractor's channels to store, and tell a codec to compute only that many codebooks."""
    if not isinstance(extractor, Codec):
        if wanted:
            raise UserError(f"{extractor.source} is no Codec, and has no codebooks. Leave out --codebooks.")
        return extractor.channels
    if wanted and wanted > extractor.channels:
        raise UserError(f"--codebooks is {wanted}, and {extractor.source} has {extractor.channels}. Give no more.")
    extractor.keep_codebooks(count := wanted or min(extractor.channels, DEFAULT_CODEBOOKS))
    return count


def _print_summary(store: FeatureStore, share: Share, options: Options) -> None:
    if not store.is_finished():
        share.report_unmerged(options.json)
        return
    is_whole = Index(store.location)["size"] > 0
    clips, hours = int(is_whole.sum()), int(store.shards["milliseconds"][is_whole].sum(dtype=int)) / 3.6e6
    if damaged := len(is_whole) - clips:
        log.warning(f"{damaged:,} damaged clips have no features. `tts-ds inspect SHARDS --verify` lists them.")
    summary = {"clips": clips, "hours": hours, "damaged": damaged, "folder": store.location}
    print_result(json.dumps(summary) if options.json else f"{clips:,} clips, {hours:,.2f} hours, in {store.location}")
    if store.features.codebook_size:
        log.info(f"Next: tts-ds train lm-tiny {shlex.quote(f'data.path={options.shards}')} run.dir=runs/lm")
