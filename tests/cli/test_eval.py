import dataclasses
import json
import shutil
import sys
from collections import Counter

import numpy as np
import pytest

from tests.evaluation.models import ASR, write_wavlm
from tests.harness.ranks import command
from tests.models.tiny import tiny_model
from tests.support.tones import LETTERS, write_tone_corpus
from tts_ds.cli import main
from tts_ds.config.load import load_recipe
from tts_ds.config.schema import TextConfig
from tts_ds.data.prepare import PrepareOptions, prepare
from tts_ds.evaluation.corpus import list_clips
from tts_ds.evaluation.models import EvalModels, EvalModelSettings
from tts_ds.evaluation.options import Options
from tts_ds.evaluation.scoring import Scorer
from tts_ds.inference.bundle import write_bundle
from tts_ds.inference.synthesizer import Synthesizer
from tts_ds.text.tokenizer import Tokenizer


@pytest.fixture(scope="module")
def bundle(tmp_path_factory):
    folder, keys = tmp_path_factory.mktemp("eval") / "bundle", ["model.steps=1"]
    tokenizer = Tokenizer.train(TextConfig(), Counter(LETTERS), [])
    write_bundle(folder, tiny_model("flow-tiny", keys, tokenizer.size), load_recipe("flow-tiny", keys), tokenizer)
    return str(folder)


@pytest.fixture
def corpus(tmp_path):
    return write_tone_corpus(tmp_path / "corpus", clips=10)


def evaluated(capsys, *words):
    # Saving a test's model may import DeepSpeed, which prints.
    capsys.readouterr()
    assert main(["eval", *map(str, words), "--json", "--nproc=1"]) == 0
    return json.loads(capsys.readouterr().out)


def test_distances_need_no_extra_and_a_bad_clip_is_counted(bundle, corpus, capsys, monkeypatch):
    monkeypatch.setitem(sys.modules, "transformers", None)
    for module in ("jiwer", "distillmos", "resemblyzer"):
        monkeypatch.setitem(sys.modules, module, None)
    (corpus / "wavs/0003.wav").unlink()
    found = evaluated(capsys, bundle, corpus, "--asr=none")
    assert (found["wer"], found["cer"], found["clips"], found["skipped"]) == (None, None, 9, {"missing_audio": 1})
    assert found["mos"] is found["mos_model"] is found["speaker_model"] is None
    assert 0 < found["floor"]["mcd"] < found["intervals"]["mcd"][0] < found["mcd"] < found["worst"][0]["figures"]["mcd"]
    assert main(["eval", bundle, str(corpus), "--asr=none", "--clips=2", "--nproc=1"]) == 0
    assert "mel-cepstral distance" in capsys.readouterr().out
    assert main(["eval", bundle, str(corpus), "--nproc=1"]) == 2
    assert "pip install '.[eval]'" in capsys.readouterr().err


def test_a_second_eval_judges_only_the_models_speech(bundle, corpus, tmp_path, capsys, monkeypatch):
    batches, score = [], EvalModels.score
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setattr(EvalModels, "score", lambda *arguments: batches.append(1) or score(*arguments))
    words = bundle, corpus, "--asr=none", "--speaker-model=none", "--mos-model=none", "--clips=3"
    files = sorted(corpus.rglob("*"))
    first = evaluated(capsys, *words)
    assert len(batches) == 3
    assert evaluated(capsys, *words) == first
    assert len(batches) == 4 and sorted(corpus.rglob("*")) == files


def test_a_models_own_shards_are_scored_on_their_validation_clips(corpus, tmp_path, capsys):
    own, bare, other = (
        prepare(corpus, tmp_path / str(count), PrepareOptions(held_out=count, workers=1)) for count in (2, 0, 3)
    )
    tokenizer, keys = Tokenizer.train(TextConfig(), Counter(LETTERS), []), ["model.steps=1"]
    model = tiny_model("flow-tiny", keys, tokenizer.size), load_recipe("flow-tiny", keys), tokenizer
    write_bundle(tmp_path / "bundle", *model, trained_on=[own.fingerprint, bare.fingerprint])

    def scored(shards, *flags):
        judges = "--asr=none", "--speaker-model=none", "--mos-model=none"
        found = evaluated(capsys, tmp_path / "bundle", tmp_path / shards, *judges, *flags)
        return found["clips"], found["held_out"]

    assert scored("2") == (2, True)
    assert scored("2", "--all-clips", "--clips=3") == (3, False)
    assert scored(str(other.held_out), "--clips=4") == (4, False)
    assert main(["eval", str(tmp_path / "bundle"), str(tmp_path / "0"), "--nproc=1"]) == 2
    assert "no validation clips. Give a test corpus, or add --all-clips" in capsys.readouterr().err


def test_it_judges_the_takes_that_synth_gives_with_each_text_s_own_prompt(bundle, corpus):
    class Listener(EvalModels):
        def score(self, cases, sounds, front_end):
            heard.update(sounds)
            return []

    heard, synthesizer = {}, Synthesizer.load(bundle)
    judges = Listener(EvalModelSettings(None, None, False, None))
    listed = list_clips(Options(bundle, str(corpus)))
    Scorer(synthesizer, judges, listed, seed=3).score(range(4, 6), with_floor=False)

    def take(index, text, prompt=None):
        return next(synthesizer.render([dataclasses.replace(synthesizer.utterance(text, prompt, seed=3), take=index)]))

    takes = {index: take(index, listed[index].read().text) for index in (4, 5)}
    assert all(np.corrcoef(takes[place], heard[place].samples)[0, 1] > 0.99 for place in (4, 5))

    (corpus / "meta.lst").write_text("a|abc|wavs/0000.wav|defg\nb|cba|wavs/0001.wav|defg\n")
    Scorer(synthesizer, judges, list_clips(Options(bundle, str(corpus))), seed=3).score(range(2))
    prompted = take(1, "defg", synthesizer.prompt(corpus / "wavs/0001.wav", "cba"))
    assert np.corrcoef(prompted, heard[1].samples)[0, 1] > 0.99


def test_mistakes_end_in_a_message(bundle, corpus, capsys):
    def refusal(*words):
        assert main(["eval", *map(str, words), "--asr=none", "--mos-model=none", "--nproc=1", "--json"]) == 2
        out, err = capsys.readouterr()
        assert not out
        return err

    assert "does not exist" in refusal(corpus / "nowhere", corpus)
    assert "does not exist" in refusal(bundle, corpus / "nowhere")
    assert "--clips is 0" in refusal(bundle, corpus, "--clips=0")
    for number in range(6):
        (corpus / f"wavs/{number:04d}.wav").write_text("not audio")
    assert "6 of 10 clips were skipped" in refusal(bundle, corpus)
    shutil.rmtree(corpus / "wavs")
    assert "there is no wavs/0000.wav" in refusal(bundle, corpus)


@pytest.mark.slow
def test_two_ranks_print_what_one_does(bundle, tmp_path, capsys):
    corpus = write_tone_corpus(tmp_path / "corpus", clips=5)
    words = [bundle, corpus, f"--asr={ASR}", f"--speaker-model={write_wavlm(tmp_path / 'speaker')}"]
    two = command(sys.executable, "-m", "tts_ds", "eval", *words, "--spell-digits", "--json", "--nproc=2")
    assert two.returncode == 0, two.stderr
    one = evaluated(capsys, *words, "--spell-digits")
    assert json.loads(two.stdout) == one
    assert min(one["wer"], one["cer"], one["floor"]["wer"]) > 0.5
    assert -1 < one["speaker_similarity"] < one["floor"]["speaker_similarity"] < 1
