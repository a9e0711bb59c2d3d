"""Runs in several languages: their tags, their figures, their normalisation, and cloning in their evaluations."""

import json
import random

import numpy as np
import pytest
import soundfile
import torch

from tests.codecs import TONE_CODEC
from tests.harness.ranks import ROOT, TINY_FLOW, matrix, train_all
from tests.support.tones import LETTERS, RATE, tone_speech
from tts_ds.cli import main
from tts_ds.contract import collator
from tts_ds.data.prepare import PrepareOptions, prepare
from tts_ds.distributed.world import World
from tts_ds.errors import UserError
from tts_ds.inference.loading import open_model
from tts_ds.inference.synthesizer import Synthesizer
from tts_ds.monitor import sample_folder, samples
from tts_ds.report.page import write_report
from tts_ds.runs.jsonl import read_lines
from tts_ds.runs.stored_keys import load_run_recipe
from tts_ds.train.start.build import build_context

TAGS = "text.language.weight"


def shards_in(folder, languages, clips=24, speakers=4, per_speaker=2, **options):
    """Each text ends with a digit, which is not in the audio."""
    draw, rows = random.Random(folder.name), ["audio_file|text|speaker|language"]
    folder.mkdir()
    for number in range(clips):
        text = "".join(draw.choices(LETTERS, k=draw.randint(10, 14)))
        soundfile.write(folder / f"{number}.wav", tone_speech(text, draw), RATE)
        speaker, language = number // per_speaker % speakers, languages[number % len(languages)]
        rows.append(f"{number}.wav|{text[:6]} 2|<i>{speaker}|{language}")
    (folder / "metadata.csv").write_text("\n".join(rows))
    prepare(folder, folder.with_suffix(".shards"), PrepareOptions(workers=1, held_out=6, **options))
    return folder.with_suffix(".shards")


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("languages")
    both = shards_in(folder / "both", ["en", "de"], held_out_by="speaker")
    french = shards_in(folder / "french", ["fr"], speakers=24, per_speaker=1)
    short = [TINY_FLOW, "train.updates=4", "train.held_out_every=2"]
    plain, of_french = [*short, f"data.path={both}"], [*short, f"data.path={french}"]
    evaluated = ["eval.every=2", "eval.clips=4", "monitor.enabled=true"]
    sources = [f"data.sources.a.path={both}", f"data.sources.b.path={french}", "data.language_temperature=5"]
    grown = f"run.dir={folder / 'grown'}"
    jobs = {
        "plain": plain,
        "evaluated": [*plain, *evaluated],
        "french": [*of_french, "eval.every=4", "eval.mos_model=none"],
        "more": ["finetune", f"finetune.source={folder / 'plain'}", *of_french[1:], "data.batch_seconds=6"],
        "before growth": [*of_french, grown, "train.stop_at=2"],
        "grown": [*short, *sources, grown, "run.allow_data_change=true"],
        "automatic": [*of_french, "text.phonemes=auto", "train.updates=1"],
        "automatic again": [*of_french, "text.phonemes=auto", "train.updates=2", f"run.dir={folder / 'automatic'}"],
        "russian": [*short, f"data.path={shards_in(folder / 'ru', ['ru'])}", "train.updates=1"],
        "no such normaliser": [*plain, "text.normalizer=nowhere:Mine"],
    }
    for shards in (both, french):
        assert main(["encode", str(shards), "--codec", TONE_CODEC, "--nproc", "1"]) == 0
    jobs["lm"] = [str(ROOT / "tests/tiny-lm.yaml"), f"data.path={both}", "train.updates=2"]
    jobs["lm more"] = [*jobs["more"], f"finetune.source={folder / 'lm'}"]
    jobs |= {stage: [*plain, f"train.deepspeed={stage}"] for stage in STAGES}
    return train_all(2, jobs, folder)


STAGES = matrix(["zero0", "zero2", "zero3"], ["zero3"])


def losses(outcome):
    return [line["loss"] for line in outcome.metrics]


def test_evaluation_changes_no_loss_and_nor_does_the_stage(runs):
    assert losses(runs["evaluated"]) == losses(runs["plain"])
    for stage in STAGES:
        assert losses(runs[stage]) == pytest.approx(losses(runs["plain"]), rel=1e-4)


def test_each_source_and_language_has_its_figures_and_samples(runs):
    last = runs["evaluated"].metrics[-1]
    low, high = sorted(last[f"held_out_loss/language/{tag}"] for tag in ("de", "en"))
    assert low < last["held_out_loss"] < high
    assert last["eval/mcd/language/de"] != last["eval/mcd/language/en"]
    last = runs["grown"].metrics[-1]
    assert {f"held_out_loss/language/{tag}" for tag in ("de", "en", "fr")} <= last.keys(), "the new source has its own"
    listing = json.loads((runs["evaluated"].folder.samples / "update-00000004/samples.json").read_text())
    assert [clip["group"] for clip in listing["clips"]] == ["language de", "language en"]


def test_two_ranks_that_share_the_languages_speak_as_one_rank_does(runs, tmp_path):
    run = runs["evaluated"].folder
    model = open_model(run.path).model()
    world = World(0, 1, torch.device("cpu"), "gloo", torch.distributed.HashStore())
    context = build_context(load_run_recipe(TINY_FLOW, [f"run.dir={run.path}"]), world)
    clips = context.validation_clips({"mel", "tokens"})
    collate = collator(context.setup, clips.loader.reader.inputs, world.device)
    for number, clip in enumerate(clips.middling(2)):
        samples.speak(tmp_path, [number], model, collate([clip]))
        files = (folder / f"{number}.wav" for folder in (tmp_path, sample_folder.folder_of(run, 4)))
        alone, shared = (soundfile.read(file)[0] for file in files)
        assert alone.any() and alone == pytest.approx(shared, abs=1e-3)
    assert number == 1


def test_unseen_speakers_are_cloned_beside_their_recordings(runs):
    run = runs["evaluated"].folder
    *_, last = read_lines(run.evaluations)
    assert "so this is zero-shot" in last["cloning"]
    assert {"speaker_similarity", "mos"} <= last["figures"].keys() & last["floor"].keys()
    assert last["recordings"].keys() == {"speaker_similarity", "mos"}
    assert last["figures"]["speaker_similarity"]["value"] < last["recordings"]["speaker_similarity"]["value"] < 1
    page = write_report(run).read_text()
    assert [page.count(f'aria-label="{role}"') for role in ("Prompt", "Target", "Result")] == [4, 4, 4]
    assert "language de" in page


def test_eval_on_held_out_clips_clones_too(runs, capsys):
    run = runs["evaluated"].folder
    words = ["eval", str(run.path), str(run.path.with_name("both.shards")), "--held-out", "--asr=none", "--nproc=1"]
    assert main([*words, "--json", "--clips=3", "--mos-model=none"]) == 0
    out, err = capsys.readouterr()
    assert "so this is zero-shot" in err
    assert json.loads(out)["speaker_similarity"] < json.loads(out)["recordings"]["speaker_similarity"] < 1
    assert json.loads(out)["groups"].keys() == {"language/de", "language/en"}
    assert main([*words, "--no-prompts", "--clips=3", "--mos-model=none"]) == 0
    out, err = capsys.readouterr()
    assert "without a prompt" in err
    assert "  language de" in out


def test_a_corpus_with_no_speaker_twice_says_so(runs):
    assert "Cloning cannot be measured" in runs["french"].log
    assert "--held-out-by speaker" in runs["french"].log


def test_the_tag_changes_the_speech_and_may_be_left_out(runs):
    synthesizer = Synthesizer.load(runs["plain"].folder.path)
    assert synthesizer.languages == ("de", "en")
    none, german, english, american = (
        next(synthesizer.speak(["abc"], language=tag)) for tag in ("", "de", "English", "en-US")
    )
    assert np.array_equal(english, american)
    assert not (np.array_equal(english, german) or np.array_equal(english, none))
    with pytest.raises(UserError, match=r"fr, which this model never saw\. It has: de, en\."):
        synthesizer.speak(["abc"], language="fr")


def test_training_reads_the_spoken_form_in_each_clip_s_language(runs):
    tokenizer = open_model(runs["plain"].folder.path).tokenizer
    assert list(tokenizer.missing(dict.fromkeys("two zwei 2", 1))) == ["2"]
    assert open_model(runs["french"].folder.path).tokenizer.spelled("2") == "deux"
    assert runs["no such normaliser"].status == 2
    assert "text.normalizer is 'nowhere:Mine'" in runs["no such normaliser"].error


def test_an_unsure_number_is_trained_on_as_written_and_counted(runs):
    assert "stays as written in training: ru, 18 of 18 read, such as '2'" in runs["russian"].log
    assert "unsure:" not in runs["plain"].log
    tokenizer = open_model(runs["russian"].folder.path).tokenizer
    assert list(tokenizer.missing(dict.fromkeys("2д", 1))) == ["д"]
    assert tokenizer.for_speaking().spelled("2") == "два"


def test_automatic_phonemes_are_settled_as_the_run_starts(runs):
    assert len(runs["automatic again"].metrics) == 2
    assert open_model(runs["automatic"].folder.path).tokenizer.spelled("2") == "dˈø"


def test_a_fine_tune_adds_a_language_and_keeps_the_others(runs):
    source, tuned = (open_model(runs[name].folder.path) for name in ("plain", "more"))
    assert tuned.setup.languages == tuned.tokenizer.front_end.languages == ("de", "en", "fr")
    assert tuned.read(TAGS)[:2] == pytest.approx(source.read(TAGS), abs=1e-7)
    assert tuned.read(TAGS).abs().sum(1).min() > 0


def test_a_fine_tune_of_lm_does_too(runs):
    source, tuned = (open_model(runs[name].folder.path) for name in ("lm", "lm more"))
    assert tuned.setup.languages == ("de", "en", "fr")
    before, after = source.read("marks.weight"), tuned.read("marks.weight")
    assert len(after) == len(before) + 1
    assert after[:-1] == pytest.approx(before, abs=1e-3)


def test_a_resume_with_new_data_adds_its_languages(runs):
    assert TAGS not in open_model(runs["french"].folder.path).shapes
    assert len(runs["grown"].metrics) == 4
    grown = open_model(runs["grown"].folder.path)
    assert (grown.setup.languages, grown.shapes[TAGS][0]) == (("fr", "de", "en"), 3)
    assert grown.read(TAGS).any()
