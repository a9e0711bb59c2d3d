"""`tts-ds audit` from start to end. The ranks meet only to agree on the checkpoint, and then each works alone."""

import shlex
import sys
from collections.abc import Iterator, Sequence
from contextlib import closing
from functools import partial
from itertools import groupby, islice
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from tts_ds.audit import results
from tts_ds.audit.corpus import AuditedCorpus, Chunk
from tts_ds.audit.merge import merge
from tts_ds.audit.options import Options
from tts_ds.audit.scoring import AuditedClip, ChunkScorer
from tts_ds.audit.store import AuditFolder
from tts_ds.config.schema import ClusterConfig
from tts_ds.data.prepare.skipped import as_text
from tts_ds.data.vocabulary import CorpusText
from tts_ds.distributed.env import DistributedEnv
from tts_ds.distributed.rendezvous import join_world
from tts_ds.distributed.world import World
from tts_ds.errors import UserError
from tts_ds.jobs.array import ArrayTask
from tts_ds.jobs.read_ahead import decoding_threads, read_ahead
from tts_ds.jobs.share import Share
from tts_ds.jobs.work_folder import WorkFolder
from tts_ds.nn.precision import inference_precision
from tts_ds.runs.checkpoint import Checkpoint
from tts_ds.text.tokenizer import Tokenizer
from tts_ds.utils.console import log, print_result

# Clips are read ahead in pieces of this size, so that no more than about one further chunk is in memory.
_CLIPS_READ_AT_ONCE = 32
_CLIPS_SHOWN = 10
_SYMBOLS_SHOWN = 20


def audit(options: Options) -> None:
    """Score how well each remaining clip's transcript fits its audio, and print the ranking. Every rank calls this."""
    with join_world(ClusterConfig(device=options.device)) as world:
        newest = world.run_on_rank0(lambda: Checkpoint.find(options.run).path)
        corpus = world.run_on_all(lambda: AuditedCorpus.open(Checkpoint(newest), options.shards, options.clips))
        store = world.run_on_rank0(lambda: _open_store(options, Checkpoint(newest), corpus, world))
        checkpoint = world.run_on_all(lambda: Checkpoint(store.checkpoint))
        scorer = None
        if not world.run_on_rank0(store.ranked.exists):
            precision, version = store.manifest.precision, store.manifest.version
            scorer = world.run_on_all(lambda: ChunkScorer(checkpoint, corpus, world.device, precision, version))
    if world.is_main:
        _introduce(checkpoint, newest, corpus)
    if scorer:
        _rank_clips(store, corpus, scorer)
    if world.is_main:
        _present(store, corpus, checkpoint, options)


def score_chunks(scorer: ChunkScorer, chunks: Sequence[Chunk], work: WorkFolder, parts: Sequence[int]) -> Iterator[int]:
    """Score and store the chunks of clips with these numbers, and yield each number once its chunk is stored."""

    def pieces() -> Iterator[tuple[int, NDArray[np.intp]]]:
        for part in parts:
            if not work.has(part):
                rows = np.asarray(chunks[part].rows)
                for first in range(0, len(rows), _CLIPS_READ_AT_ONCE):
                    yield part, rows[first : first + _CLIPS_READ_AT_ONCE]

    def read(piece: tuple[int, NDArray[np.intp]]) -> tuple[int, list[AuditedClip]]:
        part, rows = piece
        return part, scorer.read(chunks[part].source, rows)

    with closing(read_ahead(read, pieces(), decoding_threads(scorer.device.type))) as decoded:
        for part, group in groupby(decoded, key=lambda piece: piece[0]):
            clips = [clip for _, piece in group for clip in piece]
            # Another rank may have finished the chunk while it was being read.
            if not work.has(part):
                work.write(part, b"".join(clip.to_line() for clip in scorer.score(clips)))
            yield part


def _open_store(options: Options, checkpoint: Checkpoint, corpus: AuditedCorpus, world: World) -> AuditFolder:
    store = AuditFolder.open(
        options.run, checkpoint, corpus, precision=inference_precision(options.precision, world.device)
    )
    if options.precision not in ("auto", store.manifest.precision):
        raise UserError(
            f"--precision is {options.precision}, and {store.path} holds this audit in {store.manifest.precision}. "
            "Leave the flag out, or move that folder away."
        )
    return store


def _rank_clips(store: AuditFolder, corpus: AuditedCorpus, scorer: ChunkScorer) -> None:
    """Score this rank's share of the chunks of clips. The first rank then scores any that are left, and merges all."""
    chunks, work = corpus.chunks(store.manifest.chunk_rows), store.chunks
    # The tasks of a Slurm array do not share one audit, since they could not agree on its checkpoint.
    share = Share(ArrayTask(), DistributedEnv.of_this_process())
    sizes = [len(chunk.rows) for chunk in chunks]
    share.work(sizes, work.finished, partial(score_chunks, scorer, chunks, work), noun="chunk")
    if share.is_main:
        merge(store, [Path(work.record(part)) for part in range(len(chunks))], corpus.clips)


def _verdict_of(checkpoint: Checkpoint) -> str:
    return checkpoint.state.get("monitor", {}).get("state", "too_early")


def _introduce(checkpoint: Checkpoint, newest: Path, corpus: AuditedCorpus) -> None:
    """Say what is being ranked, and warn of anything that makes the ranking unreliable."""
    locations = ", ".join(source.index.location for source in corpus.sources)
    sample = f"a sample of {corpus.sample:,} from " if corpus.sample else ""
    log.info(f"ranking {sample}the {corpus.stored_clips:,} clips of {locations} with {checkpoint.path}")
    if checkpoint.path != newest:
        log.info(
            f"Continuing the unfinished audit of update {checkpoint.update:,}. "
            f"Run the command again afterwards to audit with {newest.name}."
        )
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


def _present(store: AuditFolder, corpus: AuditedCorpus, checkpoint: Checkpoint, options: Options) -> None:
    """Write the audit's ranking.tsv and its list of clips with suspect transcripts, and print the result."""
    cut = results.choose_cut(store, corpus.clips, options)
    table, suspects = results.write_table(store), results.write_suspects(store, corpus, cut)
    if options.json:
        summary = {
            "update": checkpoint.update,
            "verdict": _verdict_of(checkpoint),
            "suspects": cut.suspects,
            "rule": cut.rule,
            "corpus_clips": corpus.stored_clips,
            "ranking_file": str(table),
            "suspects_file": str(suspects),
        }
        results.print_json(store, cut, summary, sys.stdout)
        return
    lines = ["score  clip"]
    for clip in islice(store.ranked_clips(), _CLIPS_SHOWN):
        lines.append(f"{clip.score:.3f}  {as_text(clip.source)}: {as_text(clip.text)[:60]}")
    lines += [
        "",
        f"{cut.suspects:,} of {corpus.clips:,} clips are suspects: they {cut.rule}.",
        "Listen to some on both sides of that cut, and move it with --above or --worst-percent.",
    ]
    if corpus.sample:
        lines += [
            f"The sample, worst first: {table}",
            f"That is {cut.suspects / corpus.clips:.1%} of a sample. "
            f"To list the suspects among all {corpus.stored_clips:,} clips, leave out --clips.",
        ]
    else:
        lines += [
            f"All clips, worst first: {table}",
            f"To leave the suspects out of a new run: {shlex.quote(f'data.exclude={suspects}')}",
        ]
    print_result("\n".join(lines))
