"""The `segment` command, from finding the recordings to printing the summary."""

import json
import shlex
from collections.abc import Iterator, Sequence
from functools import cache, partial

from tts_ds.distributed.devices import claim_alone
from tts_ds.errors import UserError
from tts_ds.jobs.share import Share
from tts_ds.segment.corpus import DROPPED_FILE, PAGE_FILE, CorpusFolder, Totals
from tts_ds.segment.inputs import Input, find_inputs
from tts_ds.segment.options import Options
from tts_ds.segment.page import write_page
from tts_ds.segment.recording import Segmenter
from tts_ds.text.languages import checked_tag
from tts_ds.utils.console import clock, log, print_result, printable
from tts_ds.utils.files import user_path
from tts_ds.utils.imports import require_extra


def segment(options: Options) -> None:
    """Cut this process's share of the recordings, and merge the corpus if all are done. Every rank calls this."""
    share, language = Share.of_this_process(options.part), checked_tag(options.language or "", "--language")
    for module in ("silero_vad", "resemblyzer", "transformers"):
        require_extra(module, "segment", "`segment`")
    inputs = find_inputs(user_path(options.recordings).absolute())
    device, corpus = claim_alone(options.device), CorpusFolder(options, inputs)
    corpus.open()
    segmenter = cache(lambda: Segmenter(options, language, device))
    if share.is_main:
        without = sum(not recording.texts for recording in inputs)
        fate = "to cut without one" if options.untranscribed else f"for {options.asr} to transcribe"
        log.info(f"recordings: {len(inputs) - without:,} with a text, and {without:,} {fate}")

    def process(indexes: Sequence[int]) -> Iterator[int]:
        for index in indexes:
            if not corpus.is_done(index):
                _cut(segmenter(), inputs[index], index, corpus)
            yield index

    share.work([recording.size() for recording in inputs], corpus.finished, process, "recording")
    if not share.is_main:
        return
    if not corpus.is_whole():
        share.report_unmerged(options.json)
        return
    totals = corpus.merge()
    with corpus.writing():
        write_page(corpus.path / PAGE_FILE, corpus.results(), totals)
    _present(totals, corpus, options)


def _cut(segmenter: Segmenter, recording: Input, index: int, corpus: CorpusFolder) -> None:
    """Cut one recording, from where an earlier command stopped, and store its result."""
    if earlier := corpus.partial(index):
        log.info(printable(f"{recording.name}: continuing at {clock(earlier.position)}", None))
    result = segmenter.segment(recording, earlier, partial(corpus.store_partial, index))
    corpus.store(index, result)
    for line in result.dropped:
        if "detail" in line:
            log.warning(printable(f"{recording.name}: {line['reason']}: {line['detail']}.", None))


def _present(totals: Totals, corpus: CorpusFolder, options: Options) -> None:
    """Print the summary of a merged corpus, and refuse one that has no clips."""
    hours, dropped, speakers = totals.seconds / 3600, dict(totals.dropped.most_common()), len(totals.speakers)
    if options.json:
        summary = {"clips": totals.clips, "hours": hours, "speakers": speakers, "dropped": dropped}
        print_result(json.dumps(summary | {"model_labelled": totals.model_labelled}))
    else:
        lines = [
            f"kept:       {totals.clips:,} clips, {hours:,.2f} hours; {totals.model_labelled:,} are model-labelled",
            f"speakers:   {speakers:,}",
        ]
        if dropped:
            reasons = ", ".join(f"{count:,} {reason}" for reason, count in dropped.items())
            lines.append(f"dropped:    {reasons}; listed in {corpus.path / DROPPED_FILE}")
        print_result("\n".join([*lines, f"listen:     {corpus.path / PAGE_FILE}"]))
    if not totals.clips:
        raise UserError(f"No clip was kept. {corpus.path / DROPPED_FILE} says why.")
    flag = " --untranscribed" if options.untranscribed else ""
    log.info(f"Next: tts-ds prepare {shlex.quote(options.corpus)} SHARDS{flag}")
