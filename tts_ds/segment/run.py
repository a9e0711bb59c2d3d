"""`segment` from start to end."""

import json
import shlex
from collections.abc import Iterator, Sequence
from functools import cache

from tts_ds.distributed.devices import claim_alone
from tts_ds.errors import UserError
from tts_ds.jobs.share import Share
from tts_ds.segment.corpus import DROPPED_FILE, PAGE_FILE, CorpusFolder, Totals
from tts_ds.segment.inputs import find_inputs
from tts_ds.segment.options import Options
from tts_ds.segment.page import write_page
from tts_ds.segment.recording import Segmenter
from tts_ds.text.languages import checked_tag
from tts_ds.utils.console import log, print_result, printable
from tts_ds.utils.files import user_path
from tts_ds.utils.imports import require_extra


def segment(options: Options) -> None:
    """Every rank calls this."""
    share, language = Share.of_this_process(options.part), checked_tag(options.language or "", "--language")
    for module in ("silero_vad", "resemblyzer", "transformers"):
        require_extra(module, "segment", "`segment`")
    inputs = find_inputs(user_path(options.recordings).absolute())
    device, corpus = claim_alone(options.device), CorpusFolder(options, inputs)
    corpus.open()
    segmenter = cache(lambda: Segmenter(options, language, device))
    if share.is_main:
        without = sum(not each.texts for each in inputs)
        log.info(f"recordings: {len(inputs) - without:,} with a text, and {without:,} for {options.asr} to transcribe")

    def process(numbers: Sequence[int]) -> Iterator[int]:
        for number in numbers:
            if not corpus.is_done(number):
                corpus.store(number, result := segmenter().segment(inputs[number]))
                for line in (line for line in result.dropped if "detail" in line):
                    log.warning(printable(f"{inputs[number].name}: {line['reason']}: {line['detail']}.", None))
            yield number

    share.work([each.size() for each in inputs], corpus.finished, process, "recording")
    if not share.is_main:
        return
    if not corpus.is_whole():
        share.report_unmerged(options.json)
        return
    totals = corpus.merge()
    write_page(corpus.path / PAGE_FILE, corpus.results(), totals)
    _present(totals, corpus, options)


def _present(totals: Totals, corpus: CorpusFolder, options: Options) -> None:
    hours, dropped = totals.seconds / 3600, dict(totals.dropped.most_common())
    if options.json:
        summary = {"clips": totals.clips, "hours": hours, "dropped": dropped, "model_labelled": totals.model_labelled}
        print_result(json.dumps(summary))
    else:
        reasons = ", ".join(f"{count:,} {reason}" for reason, count in dropped.items())
        lines = [
            f"kept:       {totals.clips:,} clips, {hours:,.2f} hours; {totals.model_labelled:,} are model-labelled"
        ]
        lines += [f"dropped:    {reasons}; listed in {corpus.path / DROPPED_FILE}"] * bool(dropped)
        print_result("\n".join([*lines, f"listen:     {corpus.path / PAGE_FILE}"]))
    if not totals.clips:
        raise UserError(f"No clip was kept. {corpus.path / DROPPED_FILE} says why.")
    log.info(f"Next: tts-ds prepare {shlex.quote(options.corpus)} SHARDS")
