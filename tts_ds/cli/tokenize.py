"""Show the symbols and tokens that a model is given for a text."""

import argparse
import json
from collections import Counter

from tts_ds.inference.texts import check_text
from tts_ds.utils.console import log, print_result


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="RUN|BUNDLE", help="a run, a checkpoint, a bundle, or its name on the hub")
    parser.add_argument("--text", required=True, help="the text to show")
    parser.add_argument("--language", metavar="TAG", default="", help="of the text (default: the model's own)")
    parser.add_argument("--json", action="store_true", help="print one JSON object")


def run(arguments: argparse.Namespace) -> None:
    from tts_ds.inference.loading import open_model
    from tts_ds.text.languages import checked_tag

    text, language = arguments.text, checked_tag(arguments.language, "--language")
    check_text(text, "--text")
    tokenizer = open_model(arguments.model).tokenizer.for_speaking()
    if objection := tokenizer.front_end.objection_to(language):
        log.warning(f"`tts-ds synth` would refuse this. {objection}")
    tokens = tokenizer.encode(text, language)
    found = {
        "normalized": tokenizer.front_end.normalized(text, language),
        "symbols": tokenizer.pieces(text, language),
        "tokens": tokens,
    }
    if missing := tokenizer.missing(Counter(tokenizer.spelled(text, language))):
        log.warning(f"The model never saw {', '.join(map(repr, missing))}, and cannot say them.")
    rows = (
        f"{name:<11}{value!r}" if name == "normalized" else f"{name:<11}{list(value)}" for name, value in found.items()
    )
    report = json.dumps(found) if arguments.json else "\n".join(rows)
    print_result(report)
