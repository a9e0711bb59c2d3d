"""Show the symbols and tokens that a model is given for a text."""

import argparse
import json
from dataclasses import asdict
from pathlib import Path
from typing import Any

from tts_ds.inference.texts import check_text, read_lexicon
from tts_ds.utils.console import log, print_result


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="RUN|BUNDLE", help="a run, checkpoint, bundle, or hub name")
    parser.add_argument("--text", required=True, help="the text to show")
    parser.add_argument("--language", metavar="TAG", default="", help="the text's language (default: the model's)")
    parser.add_argument("--lexicon", metavar="FILE", type=Path, help="words with their respellings or phonemes")
    parser.add_argument("--json", action="store_true", help="print one JSON object")


def run(arguments: argparse.Namespace) -> None:
    from tts_ds.inference.loading import open_model
    from tts_ds.text.foreign import main_language
    from tts_ds.text.languages import checked_tag
    from tts_ds.text.speller import Speller

    text, language = arguments.text, checked_tag(arguments.language, "--language")
    check_text(text, "--text")
    trained = open_model(arguments.model, weights=False).tokenizer
    tokenizer = trained.for_speaking()
    objections = [tokenizer.front_end.objection_to(language)]
    language = language or main_language(text, "", tokenizer.front_end)
    passages = Speller(tokenizer, language, read_lexicon(arguments.lexicon)).script(text, "--text").passages
    objections += [passage.reading.objection() for passage in passages]
    if missing := tokenizer.missing_in(" ".join(passage.spelled for passage in passages)):
        objections.append(f"The model never saw {', '.join(map(repr, missing))}, and cannot say them.")
    for objection in filter(None, objections):
        log.warning(f"`tts-ds synth` would refuse this. {objection}")
    found = {
        "normalized": " ".join(passage.reading.text for passage in passages),
        "in_training": trained.front_end.normalized(text, language),
        "spans": [asdict(span) for passage in passages for span in passage.reading.spans],
        "symbols": [piece for passage in passages for piece in tokenizer.pieces_of_spelled(passage.spelled)],
        "tokens": [token for passage in passages for token in passage.tokens],
    }
    print_result(json.dumps(found) if arguments.json else _described(found))


def _described(found: dict[str, Any]) -> str:
    """Return what `tts-ds tokenize` found for a text, such as its normalised form and tokens, as terminal rows."""
    rows = [("normalized", repr(found["normalized"]))]
    for span in found["spans"]:
        if span["said"] is None:
            rows.append((span["verdict"], f"{span['written']!r} ({span['rule']}). {span['advice']}"))
        else:
            rows.append((span["verdict"], f"{span['written']!r} as {span['said']!r} ({span['rule']})"))
    if any(span["verdict"] == "unsure" for span in found["spans"]):
        rows.append(("training", repr(found["in_training"])))
    rows += [("symbols", str(found["symbols"])), ("tokens", str(found["tokens"]))]
    return "\n".join(f"{name:<11}{value}" for name, value in rows)
