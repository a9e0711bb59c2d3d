"""The model card of a bundle, in the hub's Markdown. All that came from a user is set as code, so it stays text."""

import re
import textwrap
from collections.abc import Mapping, Sequence
from typing import Any

from tts_ds import config
from tts_ds.contract import Synthesizes, TrainableModel, Vocodes
from tts_ds.features import Features
from tts_ds.runs.redact import shown_keys
from tts_ds.text.tokenizer import Tokenizer
from tts_ds.utils.console import printable

_SYMBOLS_SHOWN = 300
_SPEAKERS_SHOWN = 200
_VERDICTS = {
    "learning": "The monitor found that this model uses its text. Listen to it too: that comes before clear speech.",
    "too_early": "**It was too early for the monitor to tell whether this model uses its text.**",
    "not_learning": "**The monitor found that this model is not learning its text. Expect gibberish.**",
}
_PLAIN_CARD = "---\nlibrary_name: tts-ds\n---\n\n# {title}\n\n{recipe}\n"
_CARD = """\
---
library_name: tts-ds
pipeline_tag: text-to-speech
---

# A text-to-speech model

It has {parameters:,} parameters and speaks at {sample_rate:,} Hz.{trained}

```python
import tts_ds

synthesizer = tts_ds.Synthesizer.load("BUNDLE")  # this folder, or its name on the hub
synthesizer.save("Words to say.", "speech.wav")
```

## Verdict

{verdict}

## Symbols

It can say only what is written with these{phonemes}:

{symbols}
{languages}{speakers}
## Recipe

{recipe}

## Data, licence and intended use

An export does not know them. Whoever publishes this model should state them here.
"""


def model_card(manifest: Mapping[str, Any], model: TrainableModel, tokenizer: Tokenizer) -> str:
    """Return the README.md of a bundle, with the model's size, symbols, speakers, recipe and use of its text."""
    update = manifest["update"]
    pieces = (piece for token, piece in enumerate(tokenizer.symbols) if token not in tokenizer.unseen)
    symbols = sorted({symbol for piece in pieces for symbol in piece if not symbol.isspace()})
    more = [f"and {len(symbols) - _SYMBOLS_SHOWN:,} more"] if len(symbols) > _SYMBOLS_SHOWN else []
    keys = {name: Features(**kind) for name, kind in manifest["setup"]["features"].items()}
    keys |= shown_keys(config.flatten(manifest["recipe"])) | config.flatten(manifest["setup"]["mel"], "audio")
    if not isinstance(model, Synthesizes):
        title = "A vocoder" if isinstance(model, Vocodes) else "A model that does not speak"
        return _PLAIN_CARD.format(title=title, recipe=as_code([f"{key}: {value}" for key, value in keys.items()]))
    speakers = [*manifest["setup"]["speaker_names"], *(voice["name"] for voice in manifest.get("voices", ()))]
    return _CARD.format(
        parameters=sum(parameter.numel() for parameter in model.parameters()),
        sample_rate=model.setup.mel.sample_rate,
        trained=f" Its weights are those of update {update:,}." if update else "",
        verdict=verdict_text(manifest["monitor"]),
        phonemes=" phonemes, into which espeak-ng turns each text" if tokenizer.voice else "",
        symbols=as_code([" ".join(symbols[:_SYMBOLS_SHOWN] + more)]),
        languages=_languages(tokenizer.front_end.languages or ()),
        speakers=_speakers([name for name in speakers if name]),
        recipe=as_code([f"{key}: {value}" for key, value in keys.items() if value is not None]),
    )


def _languages(tags: Sequence[str]) -> str:
    return f"\n## Languages\n\nChoose one with `language=TAG`:\n\n{as_code([', '.join(tags)])}\n" if tags else ""


def _speakers(names: list[str]) -> str:
    more = [f"and {len(names) - _SPEAKERS_SHOWN:,} more"] if len(names) > _SPEAKERS_SHOWN else []
    listed = as_code([", ".join(names[:_SPEAKERS_SHOWN] + more)])
    return f"\n## Speakers\n\nChoose one with `speaker=NAME`:\n\n{listed}\n" if names else ""


def verdict_text(verdict: Mapping[str, Any] | None) -> str:
    """Return the monitor's verdict on whether the model uses its text, as Markdown for a model card."""
    if not verdict:
        return "The monitor gave no verdict on these weights."
    state = verdict["state"] + (f" ({verdict['cause']})" if verdict["cause"] else "")
    lines = [f"{state}: {verdict['summary']}", *verdict["evidence"]]
    return f"{_VERDICTS.get(verdict['state'], '')}\n\n{as_code(lines)}"


def as_code(lines: list[str]) -> str:
    """Return lines as a Markdown code block, whose fence is longer than any run of backticks inside it."""
    lines = [printable(line, None) for line in lines]
    body = "\n".join(textwrap.fill(line, 100, subsequent_indent="  ", break_on_hyphens=False) for line in lines)
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", body))])
    return f"{fence}text\n{body}\n{fence}"
