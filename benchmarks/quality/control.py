"""Checks that a voice crosses languages, a lexicon changes the word that is heard, and a pause lasts its time.

    TTS_DS_CORPORA=DIR python -m benchmarks.quality.control [--work DIR] [--run RUN]

Trains flow-mini for 1,400 updates on an hour of English and the 300 shortest sentences of Debian's festvox-ru, unless
--run names such a run. All speech comes from `tts-ds synth`, and whisper-base listens. No text is from the corpora.
The last line is JSON.

The English is the Kathleen voice of the Rhasspy project (CC0). Needs the extra [eval].
"""

import argparse
import json
import os
import tempfile
from pathlib import Path
from typing import Any

import jiwer
import numpy as np
import torch
from numpy.typing import NDArray

from benchmarks.common.corpora import rows_of, shards_of
from benchmarks.common.trials import JUDGE_RATE, Judge, once, python, spoken
from tts_ds.audio.decode import decode
from tts_ds.audio.sound import Sound
from tts_ds.data.prepare import PrepareOptions
from tts_ds.pretrained.speaker import RESEMBLYZER, load_speaker_model
from tts_ds.text.comparison.words import plain

Samples = NDArray[np.float32]

RUSSIAN_CLIPS, UPDATES = 300, 1400
RUSSIAN = [
    "Привет, как у тебя дела?",
    "Сегодня на улице очень хорошая погода.",
    "Мы пошли в магазин и купили молоко.",
    "Моя сестра работает в большой школе.",
    "Завтра утром я поеду на работу.",
    "Он долго смотрел в окно и молчал.",
    "Эта книга лежит на столе.",
    "Дети играли в саду до самого вечера.",
]
# Each sentence with its name, and how Russian writes that name.
WITH_NAMES = [
    ("Откройте Microsoft Teams.", "Microsoft", "Майкрософт"),
    ("Мой брат работает в Google.", "Google", "Гугл"),
    ("Я нашёл это в Facebook вчера.", "Facebook", "Фейсбук"),
    ("На компьютере стоит Windows.", "Windows", "Виндоус"),
    ("Она купила книгу на Amazon.", "Amazon", "Амазон"),
    ("Этот фильм есть на YouTube.", "YouTube", "Ютуб"),
]
# A sentence, a word in it, that word's entry, and the word that the entry makes of it.
ENTRIES = [
    ("We keep the data in SQL today.", "SQL", "sequel", "sequel"),
    ("I gave the letter to Siobhan.", "Siobhan", "Sharon", "sharon"),
    ("He opened the door slowly.", "door", "/ˈwɪndoʊ/", "window"),
    ("She bought a coat in town.", "coat", "[[ˈteɪbəl]]", "table"),
    ("They walked along the road.", "road", "ˈɹɪvɚ", "river"),
    ("We will meet in the evening.", "evening", "[[m'O@nIN]]", "morning"),
]
PAUSED = [
    "Wait here. {} I will be back soon.",
    "The answer is {} seven.",
    "Take a deep breath, {} then let it go.",
    "First we eat. {} Then we sleep.",
    "Подожди меня здесь. {} Я скоро вернусь.",
]
PAUSE_SECONDS = (0.2, 0.5, 1.5)
# What counts as silence, in decibels below the loudest 10 ms of the whole speech.
SILENCE_LEVELS = (25, 30, 40)


class Listener(Judge):
    def heard(self, waveforms: list[Samples], language: str) -> list[str]:
        features = self.processor(waveforms, sampling_rate=JUDGE_RATE, return_tensors="pt").input_features
        with torch.inference_mode():
            ids = self.model.generate(
                features, language=language, task="transcribe", do_sample=False, max_new_tokens=self.max_new_tokens
            )
        return [text.strip() for text in self.processor.batch_decode(ids, skip_special_tokens=True)]


def trained(work: Path) -> Path:
    russian = sorted(rows_of("russian", work), key=lambda row: Path(row[0]).stat().st_size)[:RUSSIAN_CLIPS]
    # A plus marks the stress in these texts.
    rows = {"en": rows_of("sentences", work), "ru": [(audio, text.replace("+", "")) for audio, text in russian]}
    keys = [f"run.dir={work / 'run'}", f"train.updates={UPDATES}", "monitor.enabled=false", "train.held_out_every=0"]
    for language, language_rows in rows.items():
        shards = shards_of(
            language_rows, work / language, PrepareOptions(workers=1, sample_rate=JUDGE_RATE, language=language)
        )
        keys.append(f"data.sources.{language}.path={shards}")
    once(work / "seconds.json", lambda: python("-m", "tts_ds", "train", "flow-mini", *keys, "--nproc", 1))
    return work / "run"


def across_languages(run: Path, work: Path, listener: Listener) -> dict[str, Any]:
    """Return the errors in Russian with an English prompt and with none, and how like the prompt each voice is."""
    folder = Path(os.environ["TTS_DS_CORPORA"], "sentences/test")
    audio, words = (folder / "metadata.csv").read_text().splitlines()[1].split("|")
    prompt = ["--prompt", str(folder / audio), "--prompt-text", words, "--prompt-language", "en"]
    encoder = load_speaker_model(RESEMBLYZER, "The speaker model")
    voice = encoder.embedding(Sound(decode(folder / audio, JUDGE_RATE), JUDGE_RATE))
    result = {}
    for name, flags in (("english_prompt", prompt), ("no_prompt", [])):
        speech = spoken(run, RUSSIAN, work / name, "--language", "ru", *flags)
        heard = listener.heard(speech, "ru")
        likeness = [
            torch.cosine_similarity(voice, encoder.embedding(Sound(samples, JUDGE_RATE)), 0) for samples in speech
        ]
        result[name] = {
            "character_error_rate": round(jiwer.cer(list(map(plain, RUSSIAN)), list(map(plain, heard))), 3),
            "similarity_to_prompt": round(float(torch.stack(likeness).mean()), 3),
            "heard": heard,
        }
    return result


def foreign_names(run: Path, work: Path, listener: Listener) -> dict[str, Any]:
    texts = [text for text, *_ in WITH_NAMES]
    heard = listener.heard(spoken(run, texts, work / "names", "--language", "ru"), "ru")
    found = [
        any(plain(name) in plain(text) for name in names) for (_, *names), text in zip(WITH_NAMES, heard, strict=True)
    ]
    return {"names_heard": sum(found), "of": len(found), "heard": heard}


def lexicon_entries(run: Path, work: Path, listener: Listener) -> dict[str, Any]:
    """Return how often each entry's word is heard, with the lexicon and without."""
    (work / "lexicon.tsv").write_text("".join(f"{word}\t{said}\n" for _, word, said, _ in ENTRIES), encoding="utf-8")
    result = {}
    for name, flags in (("with", ["--lexicon", str(work / "lexicon.tsv")]), ("without", [])):
        speech = spoken(run, [text for text, *_ in ENTRIES], work / name, "--language", "en", *flags)
        heard = listener.heard(speech, "en")
        found = [word in plain(text).split() for (*_, word), text in zip(ENTRIES, heard, strict=True)]
        result[name] = {"words_heard": sum(found), "of": len(found), "heard": heard}
    return result


def longest_silence(samples: Samples, decibels: float) -> float:
    """Return the seconds of the longest silence between two sounds, to the millisecond."""
    power = np.convolve(samples**2, np.ones(JUDGE_RATE // 100), "same")[:: JUDGE_RATE // 1000]
    sounding = np.flatnonzero(power > power.max() * 10 ** (-decibels / 10))
    return float(np.diff(sounding).max()) / 1000


def timed_pauses(run: Path, work: Path) -> dict[str, Any]:
    """Return by how many milliseconds the silence differs from the time that was asked for."""
    asked = [seconds for _ in PAUSED for seconds in PAUSE_SECONDS]
    texts = [text.format(f"[pause {seconds}]") for text in PAUSED for seconds in PAUSE_SECONDS]
    speech = spoken(run, texts, work / "pauses")
    result = {}
    for level in SILENCE_LEVELS:
        errors = 1000 * np.abs([longest_silence(samples, level) for samples in speech] - np.array(asked))
        result[f"below_{level}_db"] = {
            "median_ms": round(float(np.median(errors))),
            "worst_ms": round(float(errors.max())),
            "within_30_ms": int((errors <= 30).sum()),
            "of": len(errors),
        }
    return result


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--work", type=Path, help="reuse this folder's shards and run")
    parser.add_argument("--run", type=Path, help="a run on English and Russian phonemes, in place of training one")
    parser.add_argument("--only", choices=["prompt", "names", "lexicon", "pauses"])
    arguments = parser.parse_args()
    if not Path(os.environ.get("TTS_DS_CORPORA", ""), "sentences").is_dir():
        parser.error("Set TTS_DS_CORPORA to the folder that holds sentences/.")
    work = (arguments.work or Path(tempfile.mkdtemp(prefix="control-"))).resolve()
    work.mkdir(parents=True, exist_ok=True)
    run, result = arguments.run or trained(work), {}
    if arguments.only in (None, "pauses"):
        result["pauses"] = timed_pauses(run, work)
    if arguments.only != "pauses":
        listener = Listener(max_new_tokens=48)
        for name, measure in (("prompt", across_languages), ("names", foreign_names), ("lexicon", lexicon_entries)):
            if arguments.only in (None, name):
                result[name] = measure(run, work, listener)
    print(json.dumps(result, ensure_ascii=False))


if __name__ == "__main__":
    main()
