"""What `eval` can be given: a list with prompts, shards, or anything that `prepare` reads."""

import heapq
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import replace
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
from tts_ds.evaluation.cloning import Voiced, with_prompts
from tts_ds.evaluation.options import MOST_CLIPS, Options
from tts_ds.evaluation.prompt_lists import prompt_list
from tts_ds.utils import rng
from tts_ds.utils.console import log
from tts_ds.utils.files import user_path

_SAMPLE_KEY = rng.key_of("evaluation sample")


def list_clips(options: Options, takes_prompts: bool = False) -> list[Listed]:
    """In the corpus's order. With `clips`, a sample that is the same every time."""
    if index := _index_at(options.corpus):
        listed = _of_shards(index, options, takes_prompts and options.held_out and not options.no_prompts)
    elif options.held_out:
        raise UserError(f"--held-out needs shards from `tts-ds prepare`, and {options.corpus} is not. Drop it.")
    else:
        listed = _sample(_of_corpus(options), options.clips)
    if not listed:
        raise UserError(f"{options.corpus} has no {'held-out ' * options.held_out}clips. Give a corpus that has some.")
    if len(listed) > MOST_CLIPS:
        raise UserError(f"{options.corpus} has more than {MOST_CLIPS:,} clips. Take a sample, as with --clips 1000.")
    return listed


def with_default_clips(options: Options, read_trained_on: Callable[[], Collection[str]]) -> Options:
    """Return the options with `held_out` set if the corpus is shards whose fingerprint the model records."""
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
    if not storage.is_remote(location):
        folder = user_path(location)
        return Index(folder) if (folder / SUMMARY_FILE).is_file() and (folder / "index").is_dir() else None
    try:
        return None if location.partition("?")[0].endswith(".tar") else Index(location)
    except UserError:
        # It may be a folder of plain tars, whose reader reports a wrong address too.
        return None


def _of_shards(index: Index, options: Options, is_prompted: bool) -> list[Listed]:
    rows = index.validation_rows if options.held_out else np.arange(len(index))
    if options.clips:
        rows = rows[np.sort(rng.permutation(_SAMPLE_KEY, len(rows))[: options.clips])]
    if not (is_prompted and len(rows)):
        return _spans(index, rows[: MOST_CLIPS + 1])
    every, names = index.validation_rows, index.speaker_names() or [""]
    speakers = (names[number] for number in index["speaker"][every].tolist())
    voiced = map(Voiced, _spans(index, every), speakers, (index["milliseconds"][every] / 1000).tolist())
    listed, note = with_prompts(list(voiced), index.summary.held_out_speakers)
    log.info(note)
    return [listed[place] for place in np.searchsorted(every, rows).tolist()]


def _spans(index: Index, rows: NDArray[np.intp]) -> list[Listed]:
    columns = (index[name][rows].tolist() for name in ("offset", "size", "checksum"))
    tars = map(index.shard_location, index.shard_numbers(rows).tolist())
    languages = (index.summary.languages[number] for number in index["language"][rows].tolist())
    return list(map(ListedSpan, tars, *columns, languages, repeat(index.summary.features)))


def _of_corpus(options: Options) -> Iterable[Listed]:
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


def _sample(listed: Iterable[Listed], count: int | None) -> list[Listed]:
    if count is None:
        return list(islice(listed, MOST_CLIPS + 1))
    chosen = heapq.nsmallest(count, enumerate(listed), key=lambda pair: rng.hashed(_SAMPLE_KEY, np.array(pair[:1]))[0])
    return [clip for _, clip in sorted(chosen, key=lambda pair: pair[0])]
