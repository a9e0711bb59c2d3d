"""Fine-tuning onto a corpus in Russian letters, from models that know only Latin ones."""

import shutil
from collections import Counter
from dataclasses import dataclass

import pytest
import torch
from torch import nn

from tests.harness.ranks import TINY_FLOW, TOY, train_all
from tests.models.tiny import tiny_model
from tests.support.tones import LETTERS, write_tone_corpus
from tests.toy_family import Toy
from tts_ds.config.load import load_recipe
from tts_ds.config.schema import TextConfig
from tts_ds.data.prepare import PrepareOptions, prepare
from tts_ds.inference.bundle import write_bundle
from tts_ds.inference.loading import open_model
from tts_ds.inference.synthesizer import Synthesizer
from tts_ds.runs.checkpoint import Checkpoint
from tts_ds.runs.jsonl import read_lines
from tts_ds.text.tokenizer import Tokenizer
from tts_ds.train.start.inherited_keys import with_every_model_key

RUSSIAN = "абвгдежз"
TABLES = ("text.embedding.weight", "timing.embedding.weight")
QUICK = [
    "train.updates=4", "data.batch_seconds=4", "data.workers=0", "optimizer.warmup_updates=0", "train.precision=fp32",
    "optimizer.learning_rate=2e-3", "optimizer.epsilon=1e-6", "monitor.enabled=false", "train.peak_teraflops=1",
]  # fmt: skip
WATCHED = ["monitor.enabled=true", "monitor.samples=0", "monitor.clips=2"]


class Choir(Toy):
    """With weights for each speaker, and a layer whose outputs are tokens."""

    numbers_speakers = True

    def __init__(self, config, setup):
        super().__init__(config, setup)
        self.voices = nn.Embedding(setup.speakers, 3)
        self.guess = nn.Sequential(nn.Linear(3, setup.vocabulary_size), nn.Linear(setup.vocabulary_size, 2))


@dataclass
class Source:
    path: object
    weights: dict
    tokenizer: Tokenizer


def bundle_of(folder, recipe_name, overrides=()):
    tokenizer = Tokenizer.train(TextConfig(), Counter(LETTERS), [])
    model = tiny_model(recipe_name, overrides, tokenizer.size)
    write_bundle(folder, model, with_every_model_key(load_recipe(recipe_name, overrides)), tokenizer)
    return Source(folder, model.state_dict(), tokenizer)


def weights_of(outcome, kind="weights"):
    assert outcome.error is None, outcome.error
    saved = Checkpoint.find(outcome.folder.path)
    return {name: saved.read(kind, name).view(shape) for name, shape in saved.state["parameters"].items()}


def losses(outcome):
    return [line["loss"] for line in outcome.metrics]


def listed(outcome, label):
    return {line.split()[1] for line in outcome.log.splitlines() if line.startswith(f"{label}:")}


@pytest.fixture(scope="module")
def russian(tmp_path_factory):
    folder = tmp_path_factory.mktemp("russian")
    table = write_tone_corpus(folder / "corpus", clips=16, seed=1) / "metadata.csv"
    header, *rows = (line.split("|") for line in table.read_text().splitlines())
    rows = [[audio, text.translate(str.maketrans(LETTERS, RUSSIAN)), speaker] for audio, text, speaker in rows]
    table.write_text("".join("|".join(row) + "\n" for row in (header, *rows)), encoding="utf-8")
    prepare(table.parent, folder / "shards", PrepareOptions(held_out=2, workers=1))
    return folder / "shards"


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    return bundle_of(tmp_path_factory.mktemp("source") / "bundle", TINY_FLOW)


MISTAKES = {
    "model.width=24": "model.width was 20 and is now 24",
    "audio.n_mels=12": "audio.n_mels is 12, and 13 in the source",
    "audio.sample_rate=16000": "audio.sample_rate is 16000, and 8000 in the source",
    "text.kind=bpe": "text.kind is bpe, and char in the source",
    "text.tokenizer=other.model": "extends its source's tokenizer",
    "finetune.freeze=bakbone": "Did you mean backbone?",
    "finetune.freeze=text.embedding": "would keep untrained values in text.embedding",
    "finetune.source=./nowhere": "does not exist",
    "finetune.source=": "Add finetune.source",
}


@pytest.fixture(scope="module")
def runs(source, russian, tone_shards, tmp_path_factory):
    """On one device."""
    folder = tmp_path_factory.mktemp("tuned")
    tune = ["finetune", f"finetune.source={source.path}", f"data.path={russian}", *QUICK]
    frozen = [*tune, *WATCHED, "finetune.freeze=backbone.blocks.*.attention, text.blocks"]
    runs = {
        "whole": frozen,
        "halted": [*frozen, "train.stop_at=2"],
        "other source": [*frozen, f"run.dir={folder}/halted", "finetune.source=./other"],
        "thawed": [*frozen, f"run.dir={folder}/halted", "finetune.freeze=text"],
        "resumed": ["finetune", f"data.path={russian}", *QUICK, *WATCHED, f"run.dir={folder}/halted"],
        "bf16": [*frozen, "train.precision=bf16", "monitor.enabled=false"],
        "latin": [*tune, f"data.path={tone_shards}", "train.updates=1"],
        "all frozen": [*tune, f"data.path={tone_shards}", "finetune.freeze=text,timing,rhythm,backbone"],
        "reshaped": [*tune, "model.layers=3", "model.text_layers=0", "model.prior_updates=7", "train.updates=1"],
    }
    return train_all(1, runs | {key: [*tune, key, f"run.dir={folder}/refused"] for key in MISTAKES}, folder)


@pytest.mark.parametrize("name", ["whole", "bf16"])
def test_russian_keeps_the_old_symbols_ids_and_embeddings(runs, source, name):
    tuned, old = open_model(runs[name].folder.path), source.tokenizer
    assert tuned.tokenizer.encode("bad cafe") == old.encode("bad cafe")
    assert tuned.tokenizer.symbols[old.size :] == list(RUSSIAN)
    # The blank and the word boundary are in Russian texts too, and go on learning.
    rows = [old.symbols.index(letter) + 1 for letter in LETTERS]
    for table in TABLES:
        assert len(tuned.read(table)) == len(source.weights[table]) + len(RUSSIAN)
        assert torch.equal(tuned.read(table)[rows], source.weights[table][rows])
        assert torch.equal(weights_of(runs[name])[table][rows], source.weights[table][rows])
        moments = Checkpoint.find(runs[name].folder.path).read("exp_avg_sq", table).view(tuned.shapes[table])
        assert moments[old.size + 1 :].any(dim=1).all()


@pytest.mark.parametrize("name", ["whole", "bf16"])
def test_frozen_weights_stay_and_the_others_move(runs, source, name):
    weights = weights_of(runs[name])
    still = {key for key, weight in weights.items() if torch.equal(weight, source.weights[key])}
    attention = {key for key in weights if key.startswith("backbone.") and ".attention." in key}
    assert still == attention | {key for key in weights if key.startswith("text.blocks.")}


def test_mixed_precision_follows_fp32(runs):
    assert losses(runs["bf16"]) == pytest.approx(losses(runs["whole"]), rel=0.05)
    assert losses(runs["bf16"]) != losses(runs["whole"])


def test_it_speaks_both_alphabets(runs, capsys):
    assert all(len(said) for said in Synthesizer.load(runs["whole"].folder.path).speak(["bad", "где"]))
    assert "never saw" not in capsys.readouterr().err


def test_a_resume_needs_no_source_and_changes_nothing(runs):
    assert losses(runs["resumed"]) == losses(runs["whole"])
    drifts = [
        list(read_lines(runs[name].folder.monitor))[-1]["reading"]["embedding"]["drift"]
        for name in ("resumed", "whole")
    ]
    # From the untrained table of the same seed it would be above 0.02, which is how far the source is from that.
    assert 0 < drifts[0] == drifts[1] < 0.01
    assert "finetune.source was" in runs["other source"].error
    assert "finetune.freeze was" in runs["thawed"].error
    assert "nothing to train" in runs["all frozen"].error


def test_every_missing_and_unused_weight_is_listed(runs, source):
    now = weights_of(runs["reshaped"]).keys()
    assert listed(runs["reshaped"], "missing") == now - source.weights.keys() != set()
    assert listed(runs["reshaped"], "unused") == source.weights.keys() - now != set()
    assert "0 missing, 0 unused" in runs["whole"].log


def test_only_an_aligner_that_has_much_to_learn_gets_a_prior(runs):
    priors = [
        open_model(runs[name].folder.path).recipe.model["prior_updates"] for name in ("latin", "whole", "reshaped")
    ]
    assert priors == [0, 1, 7]


@pytest.mark.parametrize(("key", "message"), MISTAKES.items())
def test_a_mistake_is_named_before_anything_is_saved(runs, key, message):
    assert (runs[key].status, runs[key].folder.saved()) == (2, [])
    assert message in runs[key].error


@pytest.mark.slow
def test_every_stage_starts_from_a_runs_average_in_any_family(russian, tone_shards, tmp_path):
    choir = bundle_of(tmp_path / "choir", TOY, [f"model.family={__name__}:Choir"])
    tune = [
        "finetune",
        f"finetune.source={tmp_path}/first",
        f"data.path={russian}",
        *QUICK,
        "finetune.freeze=text.blocks",
    ]
    runs = {"first": [TINY_FLOW, f"data.path={tone_shards}", "train.updates=3"]}
    runs |= {f"zero{stage}": [*tune, f"train.deepspeed=zero{stage}"] for stage in range(4)}
    at_rest = ["train.deepspeed=zero3", "optimizer.learning_rate=1e-30"]
    runs["at rest"] = [*tune, *at_rest]
    runs["toy"] = ["finetune", f"finetune.source={choir.path}", f"data.path={russian}", *QUICK, *at_rest]
    runs["halted"] = [*tune, "train.deepspeed=zero3", "train.stop_at=2"]
    done = train_all(2, runs, tmp_path)

    for stage in (1, 2, 3):
        assert losses(done[f"zero{stage}"]) == pytest.approx(losses(done["zero0"]), rel=1e-4)
    for name, before in (("at rest", weights_of(done["first"], "ema")), ("toy", choir.weights)):
        for key, weight in weights_of(done[name]).items():
            if key != "voices.weight":
                assert torch.allclose(weight[tuple(map(slice, before[key].shape))], before[key], 0, 1e-20), key
    assert weights_of(done["toy"])["guess.1.weight"].shape == (2, choir.tokenizer.size + len(RUSSIAN))
    assert listed(done["toy"], "missing") == listed(done["toy"], "unused") == {"voices.weight"}

    shutil.rmtree(tmp_path / "first")
    resumed = train_all(1, {"halted": tune}, tmp_path)["halted"]
    assert losses(resumed) == pytest.approx(losses(done["zero0"]), rel=1e-4)


@pytest.mark.gpu
def test_one_gpu_in_mixed_precision_follows_fp32(russian, tmp_path):
    source = bundle_of(tmp_path / "bundle", TINY_FLOW, ["model.width=64"])
    tune = ["finetune", f"finetune.source={source.path}", f"data.path={russian}", *QUICK, "finetune.freeze=text.blocks"]
    runs = {
        f"{precision}-{stage}": [*tune, f"train.precision={precision}", f"train.deepspeed=zero{stage}"]
        for precision in ("fp32", "bf16", "fp16")
        for stage in range(4)
    }
    done = train_all(1, runs, tmp_path, gpu=True)
    rows = [source.tokenizer.symbols.index(letter) + 1 for letter in LETTERS]
    for name, outcome in done.items():
        # Only the first: fp16 may skip updates while it finds its loss scale.
        assert losses(outcome)[0] == pytest.approx(losses(done["fp32-0"])[0], rel=0.05), name
        assert torch.equal(weights_of(outcome)[TABLES[0]][rows], source.weights[TABLES[0]][rows]), name
