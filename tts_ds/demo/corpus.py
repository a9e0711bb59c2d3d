"""A corpus that needs no download: sentences of a small grammar, spoken by espeak-ng."""

import math
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from tqdm import tqdm

from tts_ds.audio.decode import resample, write_wav
from tts_ds.errors import UserError
from tts_ds.text.phonetics import espeak
from tts_ds.utils.files import write_atomically
from tts_ds.utils.rng import key_of, permutation

# A sentence takes one choice from each slot, in this order.
_SLOTS = (
    ("the", "my", "your", "our"),
    ("", "little", "happy", "old", "young", "green", "big", "quiet"),
    ("dog", "teacher", "doctor", "farmer", "sister", "brother", "monkey", "king", "friend", "rabbit"),
    ("found", "wants", "likes", "painted", "opened", "carried", "needs", "dropped"),
    ("a", "the", "this"),
    ("window", "table", "box", "letter", "basket", "picture", "bottle", "jacket", "door", "garden"),
    ("", "today", "again", "at home"),
)
UNSEEN_SENTENCE = "the happy teacher opened the window"


def sentences_of_grammar() -> Iterator[str]:
    """Yield every sentence of the grammar except UNSEEN_SENTENCE, once, in a fixed random order."""
    for number in permutation(key_of("demo sentences"), math.prod(map(len, _SLOTS))):
        words = []
        for choices in _SLOTS:
            number, choice = divmod(number, len(choices))
            words.append(choices[choice])
        if (sentence := " ".join(filter(None, words))) != UNSEEN_SENTENCE:
            yield sentence


def speak_corpus(folder: Path, sentences: int, sample_rate: int | None = None) -> Path:
    """Speak sentences into `folder`/wavs, and return the path of their metadata.csv, which is written last.

    Without `sample_rate`, the audio has espeak-ng's own rate of 22,050 Hz.
    """
    listing = folder / "metadata.csv"
    if listing.exists():
        raise UserError(f"{folder} already holds a corpus. Give another folder.")
    rows = ["audio_file|text|speaker|language"]
    texts = list(islice(sentences_of_grammar(), sentences))
    for number, text in enumerate(tqdm(texts, "speak", unit="sentence", disable=None)):
        samples, spoken_rate = espeak.speak(text)
        rate, name = sample_rate or spoken_rate, f"wavs/{number:05d}.wav"
        write_wav(folder / name, resample(samples, spoken_rate, rate), rate)
        rows.append(f"{name}|{text}|espeak|en")
    folder.mkdir(parents=True, exist_ok=True)
    write_atomically(listing, "\n".join(rows) + "\n")
    return listing
