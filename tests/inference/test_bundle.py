import dataclasses
import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import sentencepiece
import soundfile
import torch
from markdown_it import MarkdownIt
from safetensors.torch import load_file
from torch.testing import assert_close

import tts_ds
from tests.models.tiny import tiny_model
from tests.support.hub import COMMIT, asked_for, refuse_everything
from tests.support.vocoders import write_vocos
from tts_ds.batch import Draws
from tts_ds.cli import main
from tts_ds.config.load import load_recipe
from tts_ds.config.schema import VocoderConfig
from tts_ds.contract import SpeakOptions
from tts_ds.errors import UserError
from tts_ds.inference.bundle import write_bundle
from tts_ds.inference.exporting import export_bundle
from tts_ds.inference.loading import open_model
from tts_ds.inference.vocoders import own_vocoder
from tts_ds.models.flow.config import FlowConfig
from tts_ds.monitor.results import Verdict
from tts_ds.text.tokenizer import Tokenizer

# Written once, in format 1. Never write it again: every later release must open it as it is.
STORED = Path(__file__).with_name("format-1")
FILES = ["README.md", "bundle.json", "model.safetensors", "tokenizer.model"]


@pytest.fixture
def bundle(tmp_path):
    return Path(shutil.copytree(STORED / "bundle", tmp_path / "bundle"))


def change(bundle, key, value):
    manifest = section = json.loads((bundle / "bundle.json").read_text())
    *parents, last = key.split(".")
    for parent in parents:
        section = section.setdefault(parent, {})
    section[last] = value
    (bundle / "bundle.json").write_text(json.dumps(manifest))


def export(folder, overrides=(), tokenizer=None, verdict=None):
    tokenizer = tokenizer or open_model(STORED / "bundle").tokenizer
    model, recipe = tiny_model("flow-tiny", vocabulary_size=tokenizer.size), load_recipe("flow-tiny", overrides)
    write_bundle(folder, model, recipe, tokenizer, 7, verdict and dataclasses.asdict(verdict))


def names_in(folder):
    return sorted(path.name for path in folder.iterdir())


def test_a_bundle_of_format_1_still_says_what_it_said():
    trained = open_model(STORED / "bundle")
    tokens, draws = trained.tokenizer.encode("one two"), Draws([0], 0, torch.device("cpu"))
    (speech,) = trained.model().speak([tokens], None, draws, SpeakOptions())
    assert_close(speech.mel, load_file(STORED / "one-two.safetensors")["mel"], rtol=0, atol=1e-3)


@pytest.mark.slow
def test_three_lines_speak_from_the_hub_without_deepspeed(hub, tmp_path):
    shutil.copytree(STORED / "bundle", hub.repositories / "some/voice")
    (hub.repositories / "some/voice/extra.py").touch()
    script = """if True:
        import sys, tts_ds
        assert "Synthesizer" in dir(tts_ds) and "torch" not in sys.modules
        synthesizer = tts_ds.Synthesizer.load("some/voice", "cpu")
        synthesizer.save("one two", "hub.wav")
        assert "deepspeed" not in sys.modules
    """
    subprocess.run([sys.executable, "-c", script], check=True, cwd=tmp_path)
    assert asked_for(hub) == {"bundle.json", "model.safetensors", "tokenizer.model"}
    tts_ds.Synthesizer.load(STORED / "bundle", "cpu").save("one two", tmp_path / "folder.wav")
    assert_close(soundfile.read(tmp_path / "hub.wav"), soundfile.read(tmp_path / "folder.wav"), rtol=0, atol=1e-3)


def test_the_hub_serves_revisions_and_then_the_cache_does(hub, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "runs").mkdir()
    with pytest.raises(UserError, match="runs/typo does not exist"):
        open_model("runs/typo")
    assert not hub.requests

    shutil.copytree(STORED / "bundle", hub.repositories / "runs/voice")
    (hub.repositories / "some/empty").mkdir(parents=True)
    for name, cause in [("some/none", "401"), ("some/empty", "no bundle.json"), ("hf://runs/voice@v9", "404")]:
        with pytest.raises(UserError, match=f"cannot be fetched .*{cause}"):
            open_model(name)
    folder = open_model("hf://runs/voice").path
    assert open_model(f"hf://runs/voice@{COMMIT}").path == folder
    refuse_everything(hub, 503)
    assert open_model("hf://runs/voice").path == folder


def test_a_newer_bundle_is_refused_before_its_weights_are_fetched(hub, bundle):
    change(bundle, "version", 99)
    shutil.copytree(bundle, hub.repositories / "some/voice")
    for source in (bundle, "some/voice"):
        with pytest.raises(UserError, match="format 99, from a newer tts_ds"):
            open_model(source)
    assert asked_for(hub) == {"bundle.json"}


@pytest.mark.parametrize("name", FILES[1:])
@pytest.mark.parametrize("damage", ["missing", "empty", "cut", "flipped"])
def test_a_damaged_file_is_named(bundle, name, damage):
    content = (bundle / name).read_bytes()
    (bundle / name).unlink()
    if damage != "missing":
        kept = {"empty": b"", "cut": content[:-9], "flipped": content[:-1] + bytes([content[-1] ^ 64])}
        (bundle / name).write_bytes(kept[damage])
    with pytest.raises(UserError, match=rf"is damaged \({name} "):
        open_model(bundle)


def test_a_clone_without_its_large_files_is_explained(bundle):
    (bundle / "model.safetensors").write_text("version https://git-lfs.github.com/spec/v1\n")
    with pytest.raises(UserError, match="git lfs pull"):
        open_model(bundle)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_the_manifest_and_the_card_may_be_edited_on_any_system(bundle, encoding):
    (bundle / "README.md").unlink()
    change(bundle, "recipe.model.steps", 5)
    (bundle / "bundle.json").write_text((bundle / "bundle.json").read_text() + "\r\n", encoding)
    assert open_model(bundle).model().config.steps == 5


@pytest.mark.parametrize(
    ("key", "value", "message"),
    [
        ("version", "1", "states no format version"),
        ("sha256", {}, "lacks 'tokenizer.model'"),
        ("recipe", [], "is damaged"),
        ("recipe.audio.new_key", 1, "Upgrade tts_ds"),
        ("recipe.model.new_key", 1, "Upgrade tts_ds"),
        ("recipe.model.family", "future", "Upgrade tts_ds"),
        ("recipe.model.layers", 2, "weights do not fit"),
        ("recipe.model.layers", 10**9, "far larger model"),
        ("recipe.text.phonemes", "../../voice", "not the name of a voice"),
        ("recipe.vocoder.name", "/some/folder", "vocoder.name is neither"),
        ("recipe.vocoder.name", "bundle/vocoder", "vocoder.name is neither"),
        ("setup.mel.n_fft", 2**30, "out of range"),
        ("setup.mel.hop_length", 0, "hop_length is 0"),
        ("setup.vocabulary_size", 2, "its tokenizer has"),
        ("update", "soon", "is damaged"),
        ("monitor", {"state": 1}, "is damaged"),
    ],
)
def test_a_manifest_is_not_taken_on_trust(bundle, key, value, message):
    change(bundle, key, value)
    with pytest.raises(UserError, match=message):
        open_model(bundle).model()


def test_a_bundle_cannot_name_files_for_a_run_that_starts_from_it(bundle):
    for key in ("run.dir", "data.path", "text.tokenizer", "train.deepspeed", "wandb.project"):
        change(bundle, f"recipe.{key}", "theirs")
    assert "theirs" not in str(open_model(bundle).recipe)


def test_a_bundles_vocoder_comes_from_the_hub_and_never_from_a_folder(hub, bundle, monkeypatch):
    settings = open_model(bundle).setup.mel
    write_vocos(bundle / "some/vocos", settings)
    change(bundle, "recipe.vocoder.name", "hf://some/vocos")
    monkeypatch.chdir(bundle)
    with pytest.raises(UserError, match="cannot be fetched"):
        tts_ds.Synthesizer.load(".")
    assert tts_ds.Synthesizer.load(".", vocoder="griffin-lim").vocoder.name == "griffin-lim"
    write_vocos(hub.repositories / "some/vocos", settings)
    assert tts_ds.Synthesizer.load(".").vocoder.name == "some/vocos"


@pytest.fixture
def family_module(tmp_path, monkeypatch):
    """Writes the package `theirs`, which leaves the file `ran` when it is imported."""

    def write(folder, code):
        (folder / "theirs").mkdir(parents=True)
        (folder / "theirs/__init__.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w').close()")
        (folder / "theirs/family.py").write_text(code)
        monkeypatch.syspath_prepend(folder)

    yield write
    for name in ("theirs", "theirs.family"):
        sys.modules.pop(name, None)


OWN_FAMILY = "from tts_ds.models.flow import Flow\nclass Own(Flow): pass"


@pytest.mark.parametrize(
    ("place", "code", "family", "message"),
    [
        ("bundle", OWN_FAMILY, "theirs.family:Own", "whose code came with it"),
        ("installed", "class Own: pass", "theirs.family:Own", "does not both import tts_ds and define"),
        ("installed", OWN_FAMILY, "theirs:Own", "does not both import tts_ds and define"),
        ("installed", OWN_FAMILY, "theirs.absent:Own", "is not installed"),
        ("installed", OWN_FAMILY, "tts_ds.__main__:main", "does not both import tts_ds and define"),
    ],
)
def test_a_bundle_imports_nothing_but_an_installed_family(bundle, family_module, place, code, family, message):
    family_module(bundle.with_name(place), code)
    change(bundle, "recipe.model.family", family)
    with pytest.raises(UserError, match=message):
        tts_ds.Synthesizer.load(bundle)
    assert not bundle.with_name("ran").exists()


def test_a_users_own_family_loads_where_it_is_installed(bundle, family_module):
    family_module(bundle.with_name("installed"), OWN_FAMILY)
    change(bundle, "recipe.model.family", "theirs.family:Own")
    assert type(tts_ds.Synthesizer.load(bundle).model).__name__ == "Own"


def test_a_model_whose_vocoder_is_gone_is_exported_and_asks_for_it(tmp_path, capsys):
    export(tmp_path / "first")
    trained = open_model(tmp_path / "first")
    trained.recipe = dataclasses.replace(trained.recipe, vocoder=VocoderConfig("/home/SECRET/vocoder"))
    export_bundle(trained, trained.model(), tmp_path / "bundle")
    assert "Give it with --vocoder" in capsys.readouterr().err
    assert "SECRET" not in (tmp_path / "bundle/bundle.json").read_text()
    with pytest.raises(UserError, match="not in the bundle"):
        own_vocoder(open_model(tmp_path / "bundle"))


def test_no_path_or_credential_of_the_run_is_exported(tmp_path):
    corpus = tmp_path / "SECRET.txt"
    corpus.write_text("one two\n")
    sentencepiece.SentencePieceTrainer.train(
        input=corpus, model_prefix=tmp_path / "SECRET", model_type="char", minloglevel=2
    )
    tokenizer = Tokenizer.load(tmp_path / "SECRET.model")
    assert b"SECRET" in tokenizer.model
    keys = (
        "run.dir data.path data.sources.SECRET.path data.exclude data.cache_dir text.tokenizer train.deepspeed "
        "wandb.project wandb.entity wandb.name vocoder.name finetune.source"
    )
    evidence = ("Of folder /home/SECRET/a and https://me:SECRET@example.com/b?key=SECRET.", "It rose by 4 / 5.")
    overrides = [f"{key}=/home/SECRET/{key}" for key in keys.split()]
    export(tmp_path / "bundle", overrides, tokenizer, Verdict(evidence=evidence))
    assert [file.name for file in (tmp_path / "bundle").iterdir() if b"SECRET" in file.read_bytes()] == []
    trained = open_model(tmp_path / "bundle")
    assert trained.tokenizer.encode("one two") == tokenizer.encode("one two")
    assert trained.verdict["evidence"][1] == evidence[1]


@dataclasses.dataclass(frozen=True)
class ConfigWithPath(FlowConfig):
    codec: str = ""


def test_a_familys_keys_are_all_kept_but_for_paths(tmp_path, capsys):
    model, tokenizer = tiny_model("flow-tiny"), open_model(STORED / "bundle").tokenizer
    expected = {"family": "flow", **dataclasses.asdict(model.config)}
    model.config = ConfigWithPath(**dataclasses.asdict(model.config), codec="s3://bucket/codec")
    write_bundle(tmp_path, model, load_recipe("flow-tiny"), tokenizer)
    assert open_model(tmp_path).recipe.model == expected
    assert "model.codec is a path" in capsys.readouterr().err


def test_a_speaker_who_is_named_after_a_recording_gets_an_opaque_name(tmp_path):
    model, tokenizer = tiny_model("flow-tiny"), open_model(STORED / "bundle").tokenizer
    names = ("anna", "books/p225", "client/dismissal.wav#1", "client/dismissal.wav#2")
    model.setup = dataclasses.replace(model.setup, speakers=4, speaker_names=names)
    write_bundle(tmp_path, model, load_recipe("flow-tiny"), tokenizer, speaks=False)
    assert not [file for file in tmp_path.iterdir() if b"dismissal" in file.read_bytes()]
    exported = open_model(tmp_path)
    assert exported.setup.speaker_names[:2] == names[:2] and len(set(exported.setup.speaker_names)) == 4
    assert not exported.speaks


def test_users_text_stays_text_in_the_card(tmp_path):
    words = "source\n```\n````\n# Title <script>a<b> ![x](y) {z} \u202e\ud800"
    tokenizer = Tokenizer.train(load_recipe("flow-tiny").text, dict.fromkeys("`<b>*", 1), [])
    export(tmp_path / "plain", verdict=Verdict("not_learning", "mismatch", "It fails."))
    export(tmp_path / "odd", [], tokenizer, Verdict("not_learning", "mismatch", words, evidence=("```", "~~~")))
    plain, odd = (MarkdownIt().parse((tmp_path / name / "README.md").read_text()) for name in ("plain", "odd"))
    assert [token.type for token in odd] == [token.type for token in plain]
    assert [token.type for token in odd if "<script>" in token.content] == ["fence"]
    assert any("Expect gibberish" in token.content for token in odd)


def test_an_export_overwrites_nothing(bundle, tmp_path, capsys):
    (tmp_path / "file").write_text("mine")
    (tmp_path / "link").symlink_to("nowhere")
    before = {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}
    for name in ("bundle", "file", "link", ".", "file/inside"):
        assert main(["export", str(bundle), str(tmp_path / name)]) == 2
        assert re.search("overwrites nothing|cannot be written", capsys.readouterr().err)
    assert {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()} == before


def test_it_goes_into_a_new_folder_or_the_empty_one_that_the_shell_is_in(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for folder in (Path(), Path("new/deep")):
        assert main(["export", str(STORED / "bundle"), str(folder)]) == 0
        assert names_in(folder) == FILES
        assert len({(folder / name).stat().st_mode for name in FILES}) == 1


@pytest.mark.parametrize("name", [".", "new"])
def test_a_full_disk_leaves_nothing_behind(tmp_path, name):
    resource = pytest.importorskip("resource")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, limits[1]))
    try:
        with pytest.raises(UserError, match="cannot be written"):
            export(tmp_path / name)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert names_in(tmp_path) == []
