"""The model card of an export for transformers. Its sample code reads every user-given value from speech.json."""

from collections.abc import Mapping
from typing import Any

from tts_ds.inference.loading import StoredModel
from tts_ds.inference.model_card import as_code, verdict_text
from tts_ds.inference.redact import verdict_fields
from tts_ds.text import spoken

_CARD = '''\
---
library_name: transformers
pipeline_tag: text-to-speech
---

# A text-to-speech language model

It reads a text, and writes a codec's codes: {codebooks} for each frame, {frame_rate:g} frames a second. The codec is:

{codec}

## From text to audio

```python
import json

import soundfile
import torch
from transformers import AutoModel, AutoModelForCausalLM, AutoTokenizer

folder = "FOLDER"  # where this file is
speech = json.load(open(f"{{folder}}/speech.json"))
first, size, books = speech["first_code"], speech["codebook_size"], speech["codebooks"]
tokenizer = AutoTokenizer.from_pretrained(folder)
model = AutoModelForCausalLM.from_pretrained(folder)

prompt = tokenizer("<|tts_text|><|tts_und|> Words to say.<|tts_speech|>", return_tensors="pt")
start = prompt.input_ids.shape[1]


def allowed(_, ids):
    frame, book = divmod(len(ids) - start, books)
    own = list(range(first + book * size, first + (book + 1) * size))
    return own if book or not frame else [*own, speech["end"]]


def codes_of(ids):
    """Return (frames, codebooks). Each token names its own codebook, so one out of order spoils only its frame."""
    frames = []
    for token in ids:
        book, code = divmod(token - first, size)
        if not 0 <= book < books:
            continue
        if book == 0 or not frames:
            frames.append(list(frames[-1]) if frames else [0] * books)
        frames[-1][book] = code
    return torch.tensor(frames)


ids = model.generate(**prompt, prefix_allowed_tokens_fn=allowed)[0, start:]
codes = codes_of(ids.tolist())

{decode}
soundfile.write("speech.wav", audio.flatten().numpy(), speech["sample_rate"])
```

- The text has a space before it. The chat template builds the same prompt from one message.{phonemes}
- `<|tts_und|>` states no language. Any tag under `languages` in speech.json can take the place of `und`.
- Code C of codebook K is the token `<|tts_K_C|>`. A trained model keeps their order, and `allowed` makes sure.
- A server has no `allowed`. Ask it for the ids of its answer, and give those to `codes_of`.
- It loads in transformers 4.57 and 5.
- To clone a voice, put its words before the text, and its codes after `<|tts_speech|>`.
- The weights are in fp32. Serve them in bf16.

## Verdict

{verdict}

## Data, licence and intended use

An export does not know them. Whoever publishes this model should state them here, with the licences of its backbone and
its codec.
'''
_BY_TRANSFORMERS = """\
name = f"{folder}/codec" if speech["codec"] == "./codec" else speech["codec"]
codec = AutoModel.from_pretrained(name, revision=speech["revision"] or "main")
with torch.no_grad():
    if codec.config.model_type == "encodec":
        audio = codec.decode(codes.T[None, None], [None]).audio_values
    else:
        audio = codec.decode(audio_codes=codes.T[None]).audio_values"""
_BY_ITS_CLASS = """\
import pkgutil

with torch.no_grad():
    audio = pkgutil.resolve_name(speech["codec"])().decode(codes)"""
_PHONEMES = "\n- This model reads phonemes. `tts-ds tokenize` gives them for a text, and they take the text's place."
_NORMALIZED = (
    "\n- This model learned numbers as words. `tts-ds tokenize` shows a text as it was normalised in training."
)


def card(speech: Mapping[str, Any], trained: StoredModel) -> str:
    """Return the export's README.md, which has a program that goes from a text to a WAV file."""
    return _CARD.format(
        codebooks=speech["codebooks"],
        frame_rate=speech["frame_rate"],
        codec=as_code([speech["codec"]]),
        decode=_BY_ITS_CLASS if ":" in speech["codec"] else _BY_TRANSFORMERS,
        phonemes=_note_on_text(trained),
        verdict=verdict_text(trained.verdict and verdict_fields(trained.verdict, trained.recipe)),
    )


def _note_on_text(trained: StoredModel) -> str:
    if trained.tokenizer.voice:
        return _PHONEMES
    return "" if trained.tokenizer.front_end.normalizer == spoken.NONE else _NORMALIZED
