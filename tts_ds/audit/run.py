"""An audit from start to end. The ranks meet only to agree on its checkpoint, and then each works alone."""

import shlex
import sys
import time
from collections.abc import Sequence
from itertools import islice
from pathlib import Path

from tts_ds.audit import results
from tts_ds.audit.corpus import Corpus
from tts_ds.audit.merge import merge
from tts_ds.audit.options import Options
from tts_ds.audit.scoring import Scorer
from tts_ds.audit.store import Chunk, Store, write_new
from tts_ds.config.schema import ClusterConfig
from tts_ds.data.vocabulary import CorpusText
from tts_ds.distributed.rendezvous import join_world
from tts_ds.distributed.world import World
from tts_ds.errors import UserError
from tts_ds.nn.precision import inference_precision
from tts_ds.runs.checkpoint import Checkpoint
from tts_ds.text.tokenizer import Tokenizer
from tts_ds.utils.console import clock, log, print_result

_SECONDS_BETWEEN_REPORTS = 30
_CLIPS_SHOWN = 10
_SYMBOLS_SHOWN = 20


def audit(options: Options) -> None:
    """Every rank calls this."""
    with join_world(ClusterConfig(device=options.device)) as world:
        newest = world.run_on_rank0(lambda: Checkpoint.find(options.run).path)
        corpus = world.run_on_all(lambda: Corpus.open(Checkpoint(newest), options.shards))
        store = world.run_on_rank0(lambda: _open_store(options, Checkpoint(newest), corpus, world))
        precision = store.manifest.precision
        checkpoint = world.run_on_all(lambda: Checkpoint(store.checkpoint))
        is_finished = world.run_on_rank0(store.ranked.exists)
        scorer = None if is_finished else world.run_on_all(lambda: Scorer(checkpoint, corpus, world.device, precision))
    if world.is_main:
        _introduce(checkpoint, newest, corpus)
    if scorer:
        _rank_clips(store, corpus, scorer, world)
    if world.is_main:
        _present(store, corpus, checkpoint, options)


def _open_store(options: Options, checkpoint: Checkpoint, corpus: Corpus, world: World) -> Store:
    store = Store.open(options.run, checkpoint, corpus, precision=inference_precision(options.precision, world.device))
    if options.precision not in ("auto", store.manifest.precision):
        raise UserError(
            f"--precision is {options.precision}, and {store.path} holds this audit in {store.manifest.precision}. "
            "Leave the flag out, or move that folder away."
        )
    return store


def score_chunk(scorer: Scorer, chunk: Chunk) -> None:
    if not chunk.path.exists():
        write_new(chunk.path, [clip.to_line() for clip in scorer.score(chunk)])


def _rank_clips(store: Store, corpus: Corpus, scorer: Scorer, world: World) -> None:
    chunks = store.chunks(corpus)
    # Assigned by place, not from what is missing, which changes while a slower rank is still looking.
    own = [chunk for chunk in chunks[world.rank :: world.size] if not chunk.path.exists()]
    if world.is_main and (done := sum(chunk.path.exists() for chunk in chunks)):
        world.info(f"{done} of {len(chunks)} chunks are done already")
    _score_with_reports(scorer, own, world)
    if world.is_main:
        # Instead of waiting for a rank that is slow or dead, take its chunks, from the far end.
        _score_with_reports(scorer, [chunk for chunk in reversed(chunks) if not chunk.path.exists()], world)
        merge(store, [chunk.path for chunk in chunks], corpus.clips)


def _score_with_reports(scorer: Scorer, chunks: Sequence[Chunk], world: World) -> None:
    started = reported = time.monotonic()
    for done, chunk in enumerate(chunks, 1):
        score_chunk(scorer, chunk)
        if (now := time.monotonic()) - reported > _SECONDS_BETWEEN_REPORTS:
            left = clock((now - started) / done * (len(chunks) - done))
            world.info(f"chunk {done}/{len(chunks)} of the first rank, {left} left")
            reported = now


def _verdict_of(checkpoint: Checkpoint) -> str:
    return checkpoint.state.get("monitor", {}).get("state", "too_early")


def _introduce(checkpoint: Checkpoint, newest: Path, corpus: Corpus) -> None:
    locations = ", ".join(source.index.location for source in corpus.sources)
    log.info(f"ranking the {corpus.clips:,} clips of {locations} with {checkpoint.path}")
    if checkpoint.path != newest:
        log.info(f"This audit began with that checkpoint and keeps it. Run it again afterwards for {newest.name}.")
    if (verdict := _verdict_of(checkpoint)) != "learning":
        log.warning(
            f"The verdict at update {checkpoint.update} is {verdict}, not learning. Unless the model uses its text, "
            "this ranking means little: see `tts-ds status RUN`."
        )
    tokenizer = Tokenizer.of(checkpoint)
    missing = tokenizer.unknown(CorpusText.of(corpus.sources, checkpoint.recipe.data, tokenizer.front_end).symbols)
    if symbols := [repr(symbol) for symbol in missing if not symbol.isspace()]:
        log.warning(
            f"The model does not know {len(symbols)} symbols of these texts ({', '.join(symbols[:_SYMBOLS_SHOWN])}). "
            "Clips that are written with them will look worse than they are."
        )


def _present(store: Store, corpus: Corpus, checkpoint: Checkpoint, options: Options) -> None:
    cut = results.choose_cut(store, corpus.clips, options)
    table, suspects = results.write_table(store), results.write_suspects(store, corpus, cut)
    if options.json:
        summary = {"update": checkpoint.update, "verdict": _verdict_of(checkpoint), "suspects": cut.suspects}
        paths = {"rule": cut.rule, "ranking_file": str(table), "suspects_file": str(suspects)}
        results.print_json(store, cut, summary | paths, sys.stdout)
        return
    lines = [
        "score  clip",
        *(
            f"{clip.score:.3f}  {results.as_text(clip.source)}: {results.as_text(clip.text)[:60]}"
            for clip in islice(store.ranked_clips(), _CLIPS_SHOWN)
        ),
        "",
        f"{cut.suspects:,} of {corpus.clips:,} clips are suspects: they {cut.rule}.",
        "Listen to some on both sides of that cut, and move it with --above or --worst-percent.",
        f"All clips, worst first: {table}",
        f"To leave the suspects out of a new run: {shlex.quote(f'data.exclude={suspects}')}",
    ]
    print_result("\n".join(lines))
