"""Listing the clips of whatever `eval` is given: a list with prompts, shards, or any corpus that `prepare` reads."""

from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import replace
from functools import partial
from itertools import islice, repeat

import numpy as np
from numpy.typing import NDArray

from tts_ds.data.corpus import open_corpus
from tts_ds.data.format import storage
from tts_ds.data.format.index import SUMMARY_FILE, Index
from tts_ds.data.prepare.part import Tar
from tts_ds.data.prepare.tars.find_tars import find_tars
from tts_ds.data.prepare.tars.tar_clips import TarClips
from tts_ds.errors import UserError
from tts_ds.evaluation.cases import Listed, ListedEntry, ListedSpan
from tts_ds.evaluation.cloning import SpeakerClip, TrainingHistory, with_prompts
from tts_ds.evaluation.options import MOST_CLIPS, Options
from tts_ds.evaluation.prompt_lists import prompt_list
from tts_ds.evaluation.sample import sampled_indexes, sampled_items
from tts_ds.utils.console import log
from tts_ds.utils.files import user_path


def list_clips(options: Options, cloning: TrainingHistory | None = None) -> list[Listed]:
    """List the clips to evaluate on, in the corpus's order, without reading their audio.

    `cloning` is the history of a model that takes prompts. Given that, validation clips get prompts.
    """
    if index := _index_at(options.corpus):
        listed = _of_shards(index, options, cloning if options.held_out and not options.no_prompts else None)
    elif options.held_out:
        raise UserError(f"--held-out needs shards from `tts-ds prepare`, and {options.corpus} is not. Drop it.")
    elif options.clips:
        listed = sampled_items(_of_corpus(options), options.clips)
    else:
        listed = list(islice(_of_corpus(options), MOST_CLIPS + 1))
    if not listed:
        kind = "held-out clips" if options.held_out else "clips"
        raise UserError(f"{options.corpus} has no {kind}. Give a corpus that has some.")
    if len(listed) > MOST_CLIPS:
        raise UserError(f"{options.corpus} has more than {MOST_CLIPS:,} clips. Take a sample, as with --clips 1000.")
    return listed


def with_default_clips(options: Options, read_trained_on: Callable[[], Collection[str]]) -> Options:
    """Return the options with `held_out` set if the corpus is shards that the model was trained on."""
    index = _index_at(options.corpus)
    if options.all_clips and index is None:
        raise UserError(f"--all-clips needs shards from `tts-ds prepare`, and {options.corpus} is not. Drop it.")
    if index is None or options.held_out or options.all_clips:
        return options
    trained_on = read_trained_on()
    if index.summary.fingerprint not in trained_on:
        if not trained_on and len(index.validation_rows):
            log.info("The model does not record its shards. If it was trained on these, add --held-out.")
        return options
    if not len(index.validation_rows):
        raise UserError(
            f"The model was trained on {options.corpus}, which has no validation clips. "
            "Give a test corpus, or add --all-clips to score its training clips."
        )
    log.info("The model was trained on these shards, so only their validation clips count. --all-clips takes all.")
    return replace(options, held_out=True)


def _index_at(location: str) -> Index | None:
    """Open the shards at a path or URL, or return None if it holds something else."""
    if not storage.is_remote(location):
        folder = user_path(location)
        return Index(folder) if (folder / SUMMARY_FILE).is_file() and (folder / "index").is_dir() else None
    try:
        return None if location.partition("?")[0].endswith(".tar") else Index(location)
    except UserError:
        # It may be a folder of plain tars, whose reader reports a wrong address too.
        return None


def _of_shards(index: Index, options: Options, cloning: TrainingHistory | None) -> list[Listed]:
    """List the chosen clips of prepared shards, with prompts if `cloning` is given."""
    size = len(index.validation_rows) if options.held_out else len(index)
    chosen = sampled_indexes(size, options.clips) if options.clips else np.arange(min(size, MOST_CLIPS + 1))
    if not options.held_out:
        return _spans(index, chosen)
    rows = index.validation_rows
    if not (cloning and size):
        return _spans(index, rows[chosen])
    # Prompts come from all validation clips, so a clip has the same one in any sample.
    names = index.speaker_names() or [""]
    speakers = (names[number] for number in index["speaker"][rows].tolist())
    clips = map(SpeakerClip, _spans(index, rows), speakers, (index["milliseconds"][rows] / 1000).tolist())
    describe = partial(cloning.describe, held_out=index.summary.held_out_speakers, indexes=[index])
    listed, note = with_prompts(list(clips), describe)
    log.info(note)
    return [listed[number] for number in chosen.tolist()]


def _spans(index: Index, rows: NDArray[np.intp]) -> list[Listed]:
    columns = (index[name][rows].tolist() for name in ("offset", "size", "checksum"))
    tars = map(index.shard_location, index.shard_numbers(rows).tolist())
    languages = (index.summary.languages[number] for number in index["language"][rows].tolist())
    return list(map(ListedSpan, tars, *columns, languages, repeat(index.summary.features)))


def _of_corpus(options: Options) -> Iterable[Listed]:
    """Stream the clips of a list with prompts, of plain tars, or of a corpus in any other layout."""
    path = user_path(options.corpus)
    if not options.format and (prompted := prompt_list(path, options.encoding)):
        return prompted
    if tars := find_tars(options.corpus, options.format):
        return (clip for tar in tars for clip in _of_tar(tar))
    return map(ListedEntry, open_corpus(path, options.format, options.encoding).entries())


def _of_tar(tar: Tar) -> Iterator[Listed]:
    clips = TarClips(tar)
    for group in clips.groups():
        yield ListedSpan(tar.location, group[0].start, group[-1].end - group[0].start)
    if clips.damage:
        raise UserError(f"{tar.location} is damaged: {clips.damage}. Copy it again, or leave it out.")
