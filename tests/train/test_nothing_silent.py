"""Runs that could go wrong without a word: lost history, empty updates, idle filters, new scripts and speakers."""

import json
import os
import shutil
from pathlib import Path

import pytest
import torch

from tests.harness.ranks import ROOT, TINY_FLOW, TOY, train_all
from tests.support.tones import LETTERS, write_tone_corpus
from tts_ds.cli import main
from tts_ds.config.schema import Recipe, RunConfig
from tts_ds.data.prepare import PrepareOptions, prepare
from tts_ds.distributed.world import World
from tts_ds.errors import UserError
from tts_ds.inference.loading import open_model
from tts_ds.report.status import describe, read_status
from tts_ds.runs.checkpoint import KINDS, Checkpoint
from tts_ds.runs.jsonl import read_lines
from tts_ds.train.start.kind import find_start

pytestmark = pytest.mark.slow
RUSSIAN = "абвгдежз"
# Shards and a run that stopped half-way, written by format 1, and the losses with which that went on.
FORMAT_1 = Path(__file__).with_name("format-1")
AT_REST = ["optimizer.learning_rate=1e-30", "optimizer.weight_decay=0", "optimizer.warmup_updates=0"]


def shards_of(folder, row_of, header="audio_file|text|speaker", **options):
    table = write_tone_corpus(folder.with_suffix(".corpus"), clips=16, seed=1) / "metadata.csv"
    rows = [row_of(number, *line.split("|")) for number, line in enumerate(table.read_text().splitlines()[1:])]
    table.write_text("\n".join([header, *map("|".join, rows)]), encoding="utf-8")
    prepare(table, folder, PrepareOptions(held_out=2, workers=1, **options))
    return folder


def in_russian(text):
    return text.translate(str.maketrans(LETTERS, RUSSIAN))


@pytest.fixture(scope="module")
def runs(tone_shards, tmp_path_factory):
    folder = tmp_path_factory.mktemp("silent")
    # Each clip has every letter, so that all are met whichever clips are drawn.
    russian = shards_of(folder / "ru", lambda _, audio, text, speaker: (audio, in_russian(text) + RUSSIAN, speaker))
    wide = shards_of(folder / "wide", lambda _, *row: row, sample_rate=16_000)
    others = shards_of(folder / "others", lambda n, audio, text, _: (audio, text, ["voice2", "new", "voice0"][n % 3]))
    both = shards_of(
        folder / "both",
        lambda n, audio, text, _: (audio, in_russian(text), "rus") if n % 2 else (audio, text, "English"),
        "audio_file|text|language",
    )
    ruined = shutil.copytree(tone_shards, folder / "ruined")
    for tar in ruined.glob("*.tar"):
        os.truncate(tar, 0)
    (folder / "exclude.txt").write_text("wavs\\0001.wav\n./wavs/0002.wav\nwavs/0003.wav\n")
    (folder / "idle.txt").write_text("wavs/0003.wav\n/corpus/wavs/0001.wav\n")
    (folder / "batch.json").write_text('{"train_batch_size": 64, "gradient_accumulation_steps": 8}')
    zero = {"stage": 3, "cpu_offload": True, "max_live_parameters": 1000, "prefetch_bucket_size": 500}
    (folder / "spellings.json").write_text(json.dumps({"zero_optimization": zero, "train_batch_size": 1}))
    old = shutil.copytree(FORMAT_1, folder / "old-files")
    for name, updates in (("moved under format 1", 2), ("died early", 1)):
        (folder / name / "checkpoints").mkdir(parents=True)
        recipe = {"checkpoint": {"every": 2}, "train": {"updates": 6}}
        (folder / name / "run.json").write_text(json.dumps({"version": 1, "recipe": recipe}))
        (folder / name / "metrics.jsonl").write_text("".join(f'{{"update": {n + 1}}}\n' for n in range(updates)))

    toy, flow = [TOY, f"data.path={tone_shards}"], [TINY_FLOW, f"data.path={tone_shards}", "checkpoint.every=1"]
    gradtts = [str(ROOT / "tests/tiny-gradtts.yaml"), "train.updates=1"]
    runs = {
        "first": [*toy, "checkpoint.every=1", "checkpoint.keep=99", "optimizer.learning_rate=1e-5", "train.stop_at=4"],
        "second": [TOY, f"run.dir={folder}/first"],
        "moved under format 1": toy,
        "died early": toy,
        "no scores": [*toy, "data.min_quality=3"],
        "no such language": [TOY, f"data.path={both}", "data.languages=en,de"],
        "excluded": [*toy, f"data.exclude={folder}/exclude.txt", "audio.sample_rate=16000"],
        "idle lines": [*toy, f"data.exclude={folder}/idle.txt"],
        "idle key": [*toy, "wandb.entity=team"],
        "idle batch": [*toy, f"train.deepspeed={folder}/batch.json"],
        "other spellings": [*toy, f"train.deepspeed={folder}/spellings.json", "train.updates=2"],
        "two rates": [TOY, f"data.sources.a.path={tone_shards}", f"data.sources.b.path={wide}"],
        "english only": [TINY_FLOW, f"data.path={both}", "data.languages=en", "train.updates=2"],
        "unstated": [TOY, f"data.path={russian}", "text.phonemes=en-us"],
        "stated": [TOY, f"data.path={both}", "text.phonemes=en-us"],
        "choir": [*gradtts, f"data.path={tone_shards}"],
        "new choir": [*gradtts, f"data.path={others}", f"finetune.source={folder}/choir", *AT_REST],
        "spoken": [*flow, "text.phonemes=en-us", "train.updates=1"],
        "written": [*flow, f"finetune.source={folder}/spoken", "text.phonemes=", "train.updates=1"],
        "old": [TOY, f"data.path={old}/shards", f"data.exclude={old}/exclude.txt", f"run.dir={old}/run"],
    }
    for name, keys in {"zero1": ["train.precision=bf16"], "zero3": []}.items():
        keys = [*flow, f"train.deepspeed={name}", *keys, "monitor.enabled=true", "monitor.samples=0"]
        added = [f"data.sources.a.path={tone_shards}", f"data.sources.b.path={russian}", "run.allow_data_change=true"]
        again = [TINY_FLOW, f"run.dir={folder}/{name}"]
        runs[name] = [*keys, "train.updates=6", "train.stop_at=2"]
        runs[f"{name} empty"] = [*again, f"data.path={ruined}", "train.stop_at=3"]
        runs[f"{name} grown"] = [*again, *added, "train.stop_at=4", *AT_REST]
        runs[f"{name} on"] = [*again, "optimizer.learning_rate=1e-3"]
    return train_all(2, runs, folder)


def test_a_resume_without_the_first_keys_keeps_the_checkpoints_and_the_rate(runs):
    assert len(runs["second"].folder.saved()) == 6
    assert max(line["learning_rate"] for line in runs["second"].metrics) <= 1e-5
    assert "optimizer.learning_rate=1e-05" in runs["second"].log.partition("as saved:")[2]


@pytest.mark.parametrize("moved", ["checkpoints", "checkpoints/update-00000001"])
def test_a_run_whose_checkpoints_are_gone_does_not_start_over(runs, tmp_path, moved):
    run = shutil.copytree(runs["choir"].folder.path, tmp_path / "run")
    (run / moved).rename((run / moved).with_name("good"))
    with pytest.raises(UserError, match="has saved"):
        find_start(
            Recipe(run=RunConfig(str(run))), World(0, 1, torch.device("cpu"), "gloo", torch.distributed.HashStore())
        )


def test_history_is_never_wiped(runs):
    assert "has saved" in runs["moved under format 1"].error
    assert len(runs["moved under format 1"].logged) == 2
    assert len(runs["died early"].metrics) == 6
    assert list(read_lines(runs["died early"].folder.path / "metrics.replaced.jsonl")) == [{"update": 1}]


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("no scores", "no clip has a score"),
        ("no such language", "de, and no clip is in it. They are in: en, ru"),
        ("two rates", "audio.sample_rate=16000 keeps all"),
        ("unstated", "prepare --language"),
    ],
)
def test_what_cannot_be_meant_is_refused(runs, name, words):
    assert (runs[name].status, words in runs[name].error) == (2, True)


def test_a_setting_that_would_do_nothing_is_refused(runs):
    assert "name no clip: '/corpus/wavs/0001.wav'." in runs["idle lines"].error
    assert "wandb.entity is team, and can have no effect" in runs["idle key"].error
    assert "train_batch_size, gradient_accumulation_steps in" in runs["idle batch"].error


def test_a_deepspeed_file_in_other_spellings_trains(runs):
    assert len(runs["other spellings"].metrics) == 2 and "is ignored" not in runs["other spellings"].log


def test_the_banner_lists_the_exclusions_and_the_upsampled_share(runs):
    assert "3 in data.exclude" in runs["excluded"].log
    assert "16000 Hz, with 100.0% of it upsampled" in runs["excluded"].log


def test_clips_are_read_in_the_languages_that_they_state(runs):
    assert not any(line.get("damaged_clips") for line in runs["stated"].metrics)


def test_a_script_that_only_filtered_clips_had_counts_as_never_seen(runs, tmp_path, capsys):
    assert main(["export", str(runs["english only"].folder.path), str(tmp_path / "bundle")]) == 0
    assert main(["synth", str(tmp_path / "bundle"), "--text", "ab где", "--out", str(tmp_path / "a.wav")]) == 2
    assert "never saw and cannot say: 'г' (1), 'д' (1), 'е' (1)." in capsys.readouterr().err


@pytest.mark.parametrize("name", ["zero1", "zero3"])
def test_an_update_without_a_readable_clip_is_skipped(runs, name):
    lines = runs[f"{name} on"].metrics
    assert [bool(line.get("skipped")) for line in lines] == [False, False, True, False, False, False]
    assert lines[2]["loss"] is None
    before, after = (Checkpoint(runs[name].folder.checkpoint(update)) for update in (2, 3))
    for kind in KINDS:
        assert all(before.read(kind, each).equal(after.read(kind, each)) for each in before.state["parameters"])


@pytest.mark.parametrize("name", ["zero1", "zero3"])
def test_a_resume_that_brings_a_new_script_grows_the_vocabulary(runs, name):
    before, after, last = (Checkpoint(runs[name].folder.checkpoint(update)) for update in (3, 4, 6))
    old, new = open_model(before.path).tokenizer, open_model(last.path).tokenizer
    assert (new.symbols, new.missing(dict.fromkeys(RUSSIAN, 1))) == ([*old.symbols, *RUSSIAN], {})
    assert "lacks these symbols" not in runs[f"{name} grown"].log
    assert "failed" not in runs[f"{name} grown"].log + runs[f"{name} on"].log
    for each in before.state["parameters"]:
        weights = before.read("weights", each)
        torch.testing.assert_close(after.read("weights", each)[: len(weights)], weights, rtol=0, atol=1e-20)
    assert last.read("exp_avg_sq", "text.embedding.weight").view(new.size + 1, -1)[old.size + 1 :].any(dim=1).all()


def test_speakers_carry_over_by_name(runs):
    source, tuned = (open_model(runs[name].folder.path) for name in ("choir", "new choir"))
    (table,) = (name for name in source.shapes if "speaker" in name and source.shapes[name][0] == 3)
    then, now = (dict(zip(each.setup.speaker_names, each.read(table), strict=True)) for each in (source, tuned))
    assert list(then) != list(now)
    assert all(torch.allclose(now[name], then[name], 0, 1e-20) for name in ("voice0", "voice2"))


def test_a_fine_tuning_key_at_its_default_value_overrules_the_source(runs):
    assert open_model(runs["written"].folder.path).tokenizer.voice is None


def test_the_advice_on_a_short_finished_run_agrees_with_itself(runs):
    said = describe(read_status(runs["zero3"].folder))
    assert "Raise train.updates" in said
    assert "Let it train" not in said
    assert "too low" not in said


def test_a_run_of_format_1_goes_on_with_the_phonemes_and_the_clips_that_it_had(runs):
    wanted = json.loads((FORMAT_1 / "losses.json").read_text())
    assert [line["loss"] for line in runs["old"].metrics] == pytest.approx(wanted, rel=1e-4)
    assert open_model(runs["old"].folder.path).tokenizer.front_end.version == 1
