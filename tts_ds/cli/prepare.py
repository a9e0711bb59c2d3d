"""Turn a corpus into shards to train on."""

import argparse
import dataclasses
import json
import os
import shlex

from tts_ds.cli.inspect import show
from tts_ds.distributed.launcher import add_part
from tts_ds.utils.console import log
from tts_ds.utils.files import user_path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("corpus", metavar="CORPUS", help="a list of clips or its folder; or WebDataset tars: a path, pattern or URL")
    add("shards", metavar="SHARDS", help="a new or empty folder, or an unfinished one to continue")
    add("--sample-rate", type=int, metavar="HZ", help="resample to this rate (default: unchanged)")
    add("--language", metavar="TAG", help="language of clips that state none, such as pt-BR")
    add("--audio-root", metavar="DIR", help="where the list's audio paths start (default: near the list)")
    add("--codec", metavar="NAME", help="the codec that made the tars' KEY.npy codes")
    add("--allow-skipped", action="store_true", help="go on however many clips are missing or skipped")
    add("--all-splits", action="store_true", help="keep the dev and test splits that lie beside a training split")
    add("--untranscribed", action="store_true", help="keep audio that has no transcript, to train a vocoder on")
    add("--held-out", type=int, metavar="CLIPS", help="clips never trained on (default: one in 16, at most 256)")
    add("--held-out-by", choices=("clip", "speaker"), help="hold out single clips (the default) or whole speakers")
    add("--min-seconds", type=float, metavar="S", help="skip shorter clips (default: 0.3)")
    add("--max-seconds", type=float, metavar="S", help="skip longer clips (default: 30)")
    add("--format", metavar="LAYOUT", help="the corpus's layout, or webdataset (default: detected)")
    add("--encoding", metavar="NAME", help="the list's text encoding (default: UTF-8 or UTF-16)")
    add("--workers", type=int, metavar="N", help="worker processes (default: one per core)")
    add("--shard-clips", type=int, metavar="CLIPS", help="the most clips in a shard (default: 2000)")
    add_part(parser)
    add("--json", action="store_true", help="print one JSON object")


def run(arguments: argparse.Namespace) -> None:
    from tts_ds.data.format.index import Index
    from tts_ds.data.prepare import ArrayTask, PrepareOptions, prepare_part
    from tts_ds.data.prepare.record import progress

    flags = {field.name: getattr(arguments, field.name) for field in dataclasses.fields(PrepareOptions)}
    options = PrepareOptions(**{name: value for name, value in flags.items() if value is not None})
    task = ArrayTask.of_slurm(os.environ) if arguments.part is None else ArrayTask.parse(arguments.part)
    if prepare_part(arguments.corpus, arguments.shards, options, task):
        show([arguments.shards], None, as_json=arguments.json, in_full=False)
        summary = Index(arguments.shards).summary
        recipe = "flow-tiny" if summary.has_audio else "lm-tiny"
        if not summary.symbols:
            recipe = "vocoder-mini"
        log.info(f"Next: tts-ds train {recipe} {shlex.quote(f'data.path={arguments.shards}')} run.dir=runs/first")
        return
    log.info(f"Part {task} is done.")
    if unfinished := progress(user_path(arguments.shards)):
        log.info(f"{unfinished} The last task merges them. If none does, run this command again with --part 0/1.")
    if arguments.json:
        print(json.dumps({"part": str(task), "merged": False}))
