"""Checks that a model reads its language tag and takes its prompt's voice, and that the MOS model hears damage.

    TTS_DS_CORPORA=DIR python -m benchmarks.quality.languages_and_voices [KEY=VALUE ...] [--work DIR]

Both runs train on strings of digits by six real speakers. For the languages, flow-tiny has half in English, and the
others in a made-up language with the same words, in which each word means the digit three higher: "one" is said as
"four". One speaker is held out. For the voices, it has all in English, and is prompted with unseen recordings.

The recordings are the Free Spoken Digit Dataset (Zohar Jackson and contributors, CC BY-SA 4.0), and for the MOS,
80 Excerpts (Harper Strickland, MIT). The last line is JSON. Needs the extra [eval].
"""

import argparse
import json
import os
import tempfile
from collections import defaultdict
from dataclasses import replace
from pathlib import Path
from typing import Any

import jiwer
import numpy as np
import torch

from benchmarks.common.trials import JUDGE_RATE, folder_name, once, python, train
from benchmarks.quality.digit_test import DIGITS, Judge
from tts_ds.audio.decode import decode
from tts_ds.audio.sound import Sound
from tts_ds.clip import Clip
from tts_ds.contract import Step, collator, inputs_of
from tts_ds.data.format.sample import parse_sample
from tts_ds.data.loading.validation_set import ValidationSet
from tts_ds.inference.synthesizer import Synthesizer
from tts_ds.pretrained.mos import DISTILLMOS, MOSModel
from tts_ds.pretrained.speaker import RESEMBLYZER, load_speaker_model
from tts_ds.runs.folder import RunFolder

ENGLISH, SHIFTED, SHIFT = "en", "x-shifted", 3
TEXTS_JUDGED, VALIDATION_CLIPS = 24, 128
# More and longer prompts in training, and plainer speech.
CLONING_KEYS = [
    "model.min_hidden_share=0.4",
    "model.drop_prompt=0.3",
    "model.guidance=1",
    "model.temperature=0.4",
    "train.updates=4000",
]
Rows = list[list[str]]


def shifted(text: str, by: int) -> str:
    return " ".join(DIGITS[(DIGITS.index(word) + by) % 10] for word in text.split())


def rows_in(folder: Path) -> Rows:
    cells = [line.split("|") for line in (folder / "metadata.csv").read_text().splitlines()[1:]]
    return [[str(folder / audio), text, speaker] for audio, text, speaker in cells]


def prepare_bilingual(rows: Rows, work: Path) -> float:
    lines = ["audio_file|text|speaker|language"]
    for (audio, text, speaker), is_english in zip(rows, np.random.default_rng(0).random(len(rows)) < 0.5, strict=True):
        lines.append(
            "|".join(
                [audio, text if is_english else shifted(text, -SHIFT), speaker, ENGLISH if is_english else SHIFTED]
            )
        )
    (work / "bilingual.csv").write_text("\n".join(lines) + "\n")
    return python("-m", "tts_ds", "prepare", work / "bilingual.csv", work / "shards", "--held-out-by", "speaker")


@torch.no_grad()
def validation_losses(synthesizer: Synthesizer, run: Path) -> dict[str, float]:
    model, stored, other = (
        synthesizer.model,
        ValidationSet.open(RunFolder(run).held_out),
        {ENGLISH: SHIFTED, SHIFTED: ENGLISH},
    )
    samples = map(parse_sample, stored.spans(range(VALIDATION_CLIPS)))
    clips = [
        Clip(
            decode(sample.audio, synthesizer.sample_rate),
            sample.text,
            synthesizer.tokenizer.encode(sample.text),
            language=sample.language,
            key=key,
        )
        for key, sample in enumerate(samples)
    ]
    found = {}
    for name, tag in {"own": str, "none": lambda _: "", "swapped": other.get}.items():
        batch = collator(model.setup, inputs_of(type(model)), torch.device("cpu"))(
            [replace(clip, language=tag(clip.language)) for clip in clips]
        )
        step = Step(10**9, model.phases(1)[0], batch.draws("validation"))
        units, losses = model.units(batch, step), model.losses(step.phase.parts[0], batch, step, {}).losses.values()
        found[name] = sum(loss.weight * loss.per_clip / units[loss.unit] for loss in losses)
    rise = found["swapped"] - found["own"]
    return {name: float(values.sum()) for name, values in found.items()} | {
        "standard_error_of_rise": float(rise.std() * len(rise) ** 0.5)
    }


def readings(synthesizer: Synthesizer, rows: Rows) -> dict[str, dict[str, float]]:
    """Return the word error rate of speech in each language, against each language's reading of the text."""
    texts, judge, found = [text for _, text, _ in rows[:TEXTS_JUDGED]], Judge(), {}
    for language in (ENGLISH, SHIFTED):
        speech = synthesizer.speak(texts, language=language)
        heard = judge.transcribe([Sound(samples, synthesizer.sample_rate).at(JUDGE_RATE) for samples in speech])
        found[language] = {
            name: jiwer.wer([shifted(text, by) for text in texts], heard)
            for name, by in ((ENGLISH, 0), (SHIFTED, SHIFT))
        }
    return found


@torch.no_grad()
def voices(synthesizer: Synthesizer, rows: Rows) -> dict[str, Any]:
    """Return how often speech is nearest to its prompt's speaker. A speaker is the mean of their other recordings."""
    encoder, rate, by_speaker = (
        load_speaker_model(RESEMBLYZER, "The speaker model"),
        synthesizer.sample_rate,
        defaultdict(list),
    )
    for index, (_, _, speaker) in enumerate(rows):
        by_speaker[speaker].append(index)

    def embedded(samples: Any) -> torch.Tensor:
        return torch.nn.functional.normalize(encoder.embedding(Sound(samples, rate)), dim=0)

    real = torch.stack([embedded(decode(Path(audio), rate)) for audio, _, _ in rows])
    hits = defaultdict(list)
    for index, (audio, text, speaker) in enumerate(rows):
        (speech,) = synthesizer.speak([rows[index - 1][1]], synthesizer.prompt(audio, text), seed=index)
        means = torch.stack(
            [real[[other for other in indexes if other != index]].mean(0) for indexes in by_speaker.values()]
        )
        for name, embedding in (("speech", embedded(speech)), ("recordings", real[index])):
            hits[name].append(list(by_speaker)[int(torch.cosine_similarity(means, embedding).argmax())] == speaker)
    return {name: {"share": float(np.mean(found)), "cases": len(found)} for name, found in hits.items()}


def opinion_scores(folder: Path) -> dict[str, Any]:
    model, noise, scores = MOSModel(DISTILLMOS, "The MOS model"), np.random.default_rng(0), defaultdict(list)
    for path in sorted(folder.rglob("*.flac")):
        clean = decode(path, JUDGE_RATE)
        limit = 0.1 * np.abs(clean).max()
        noisy = clean + noise.normal(0, clean.std() * 10 ** (-15 / 20), len(clean)).astype(np.float32)
        for name, samples in {"recordings": clean, "noisy": noisy, "clipped": clean.clip(-limit, limit)}.items():
            scores[name].append(model.predict(Sound(samples, JUDGE_RATE)))
    return {
        name: {
            "mean": float(np.mean(values)),
            "below_own_recording": int(np.less(values, scores["recordings"]).sum()),
            "clips": len(values),
        }
        for name, values in scores.items()
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("overrides", nargs="*", metavar="KEY=VALUE")
    parser.add_argument("--work", type=Path, help="reuse this folder's shards, and its runs with the same keys")
    parser.add_argument("--only", choices=["languages", "voices", "mos"])
    parser.add_argument("--nproc", type=int, default=2, help="ranks")
    arguments = parser.parse_args()
    if not ((corpora := Path(os.environ.get("TTS_DS_CORPORA", ""))) / "digit_strings.py").is_file():
        parser.error("Set TTS_DS_CORPORA to the folder that holds digit_strings.py and fsdd.tar.xz.")
    work = (arguments.work or Path(tempfile.mkdtemp(prefix="languages-and-voices-"))).resolve()
    once(work / "corpus.json", lambda: python(corpora / "digit_strings.py", work / "corpus"))
    rows, result = rows_in(work / "corpus/test"), {}

    def trained(shards: str, keys: list[str]) -> Path:
        run = work / folder_name(shards, keys) / "run"
        once(run.with_name("seconds.json"), lambda: train("flow-tiny", keys, work / shards, run, arguments.nproc))
        return run

    if arguments.only in (None, "languages"):
        once(work / "shards.json", lambda: prepare_bilingual(rows_in(work / "corpus/train"), work))
        synthesizer = Synthesizer.load(run := trained("shards", ["train.updates=1200", *arguments.overrides]), "cpu")
        result |= {"validation_loss": validation_losses(synthesizer, run), "wer": readings(synthesizer, rows)}
    if arguments.only in (None, "voices"):
        once(work / "english.json", lambda: python("-m", "tts_ds", "prepare", work / "corpus/train", work / "english"))
        result["nearest_to_own_speaker"] = voices(
            Synthesizer.load(trained("english", [*CLONING_KEYS, *arguments.overrides]), "cpu"), rows
        )
    if arguments.only in (None, "mos"):
        result["mos"] = opinion_scores(corpora / "excerpts")
    print(json.dumps(result))


if __name__ == "__main__":
    main()
