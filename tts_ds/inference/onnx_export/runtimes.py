"""The settings and the card that go with an exported graph, as Piper and sherpa-onnx read them."""

from dataclasses import dataclass
from typing import Any

from tts_ds.contract import Scales
from tts_ds.inference.model_card import as_code
from tts_ds.inference.onnx_export.symbols import MARKS, Symbols

TOKENS_FILE = "tokens.txt"
_CARD = """\
# A text-to-speech model for ONNX runtimes

It speaks at {sample_rate:,} Hz, and needs neither torch nor tts_ds. With Piper, in this folder:

```sh
pip install piper-tts
echo "Words to say." | piper -m {name}.onnx -f speech.wav
```

With sherpa-onnx:

```python
import sherpa_onnx

vits = sherpa_onnx.OfflineTtsVitsModelConfig(model="{name}.onnx", tokens="{tokens}")
tts = sherpa_onnx.OfflineTts(sherpa_onnx.OfflineTtsConfig(sherpa_onnx.OfflineTtsModelConfig(vits=vits)))
{generate}
```

## Text

**Normalisation is the runtime's.** It decides how numbers, dates and abbreviations are read, and its choice may differ
from tts_ds's. Write them out where that matters. Lexicons, tags and `[pause]` are not part of the graph.
{reads}

## The graph

`input` is (1, symbols) ids, `input_lengths` is (1,), and `scales` is the temperature, a factor on the length, and the
temperature of the durations. `output` is (1, 1, samples). Each call draws other noise.
{speakers}
## Data, licence and intended use

An export does not know them. Whoever publishes this model should state them here.
"""
_FROM_LETTERS = 'audio = tts.generate("Words to say.")'
_FROM_PHONEMES = """
# sherpa-onnx 2 makes no phonemes. Any espeak-ng will do, such as Piper's.
from piper.phonemize_espeak import EspeakPhonemizer

config = sherpa_onnx.GenerationConfig()
sentences = EspeakPhonemizer().phonemize({voice!r}, "Words to say.")
config.phoneme_codepoints = [[ord(symbol) for symbol in sentence] for sentence in sentences]
audio = tts.generate("Words to say.", config)"""
_OF_LETTERS = "\nThe model reads letters, and the runtimes leave out any symbol that it does not know, such as a digit."


@dataclass(frozen=True)
class Description:
    """What a runtime must know of an exported model."""

    name: str
    symbols: Symbols
    sample_rate: int
    scales: Scales
    language: str
    # The voice of espeak-ng that gives the phonemes, or None for a model that reads letters.
    espeak_voice: str | None
    # The names of the speakers that `sid` chooses from. Empty for a graph with one voice.
    speakers: tuple[str, ...]

    def piper_config(self) -> dict[str, Any]:
        """Return the content of NAME.onnx.json."""
        return {
            "audio": {"sample_rate": self.sample_rate},
            "espeak": {"voice": self.espeak_voice or ""},
            "language": {"code": self.language},
            "phoneme_type": "espeak" if self.espeak_voice else "text",
            "inference": dict(zip(("noise_scale", "length_scale", "noise_w"), self.scales, strict=True)),
            "phoneme_id_map": {symbol: [number] for symbol, number in self.symbols.ids.items()},
            "num_symbols": self.symbols.count,
            "num_speakers": max(1, len(self.speakers)),
            "speaker_id_map": {name: number for number, name in enumerate(self.speakers)},
        }

    def sherpa_metadata(self) -> dict[str, str]:
        """Return the fields that sherpa-onnx reads from the graph. The comment tells it that the inputs are Piper's."""
        fields: dict[str, object] = {"model_type": "vits", "comment": "piper", "language": self.language or "unknown"}
        fields |= {"sample_rate": self.sample_rate, "n_speakers": max(1, len(self.speakers))}
        if self.espeak_voice:
            fields |= {"voice": self.espeak_voice, "has_espeak": 1}
        else:
            fields |= {"frontend": "characters", "blank_id": 0, "pad_id": 0, "bos_id": 1, "eos_id": 2}
        return {key: str(value) for key, value in fields.items()}

    def sherpa_tokens(self) -> str:
        """Return the content of tokens.txt."""
        ordered = sorted(self.symbols.ids.items(), key=lambda pair: (pair[0] not in MARKS, pair[1]))
        return "".join(f"{symbol} {number}\n" for symbol, number in ordered if symbol == " " or not symbol.isspace())

    def card(self) -> str:
        """Return the content of README.md."""
        numbered = [f"{number}: {name}" for number, name in enumerate(self.speakers)]
        return _CARD.format(
            name=self.name,
            sample_rate=self.sample_rate,
            tokens=TOKENS_FILE,
            generate=_FROM_PHONEMES.format(voice=self.espeak_voice) if self.espeak_voice else _FROM_LETTERS,
            reads="" if self.espeak_voice else _OF_LETTERS,
            speakers=f"\n`sid` is (1,), and chooses the speaker:\n\n{as_code(numbered)}\n" if numbered else "",
        )
