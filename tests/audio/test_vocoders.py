"""Vocos and BigVGAN, with random weights in the layout of the published ones."""

import dataclasses
import json
import sys
import types
from pathlib import Path

import pytest
import torch
from torch.testing import assert_close

from tests.support.hub import asked_for, refuse_everything
from tests.support.vocoders import SOUND, VOCOS, bigvgan_package, mel_of, write_bigvgan, write_vocos
from tts_ds.audio.mel import MelSettings
from tts_ds.config.load import load_recipe, shipped_recipes
from tts_ds.errors import UserError
from tts_ds.inference.vocoders import load_vocoder, vocoder_for_training

BIGVGAN = dataclasses.replace(VOCOS, convention="bigvgan")
KINDS = {
    "vocos": (write_vocos, VOCOS, "pytorch_model.bin"),
    "bigvgan": (write_bigvgan, BIGVGAN, "bigvgan_generator.pt"),
}
PUBLISHED_VOCOS, PUBLISHED_BIGVGAN = "charactr/vocos-mel-24khz", "nvidia/bigvgan_v2_24khz_100band_256x"


def hide_installed_bigvgan(monkeypatch):
    monkeypatch.setitem(sys.modules, "bigvgan", None)


def edit(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


@pytest.mark.parametrize(
    "keys", [(24_000, 100, 256, 1024, None), (22_050, 80, 256, 1024, 8000), (44_100, 128, 512, 2048, None)]
)
def test_the_bigvgan_convention_is_its_makers_mel(keys):
    names = ("sample_rate", "n_mels", "hop_length", "n_fft", "f_max")
    overrides = [f"audio.{name}={value}" for name, value in zip(names, keys, strict=True)]
    settings = MelSettings.of(load_recipe("flow-small", [*overrides, "audio.convention=bigvgan"]).audio, 8000)
    rate, n_mels, hop, n_fft, f_max = keys
    expected = bigvgan_package().mel_spectrogram(SOUND, n_fft, n_mels, rate, hop, n_fft, 0, f_max)[0].T
    assert_close(mel_of(settings), expected, rtol=0, atol=1e-3)
    assert settings.frames(SOUND.shape[1]) == len(expected)


@pytest.mark.parametrize("weight_norm", [True, False])
def test_bigvgan_runs_from_its_folder_and_leaves_the_programs_modules_alone(tmp_path, monkeypatch, weight_norm):
    expected = write_bigvgan(tmp_path, BIGVGAN, weight_norm)(mel_of(BIGVGAN).T[None]).flatten()
    hide_installed_bigvgan(monkeypatch)
    monkeypatch.setitem(sys.modules, "utils", own := types.ModuleType("utils"))
    path, files = list(sys.path), set(tmp_path.rglob("*"))
    assert expected.any()
    assert_close(load_vocoder(str(tmp_path), BIGVGAN)(mel_of(BIGVGAN)), expected)
    assert sys.modules["utils"] is own and "meldataset" not in sys.modules
    assert (sys.path, set(tmp_path.rglob("*"))) == (path, files)


def test_bigvgans_code_is_run_only_where_the_user_named_it(hub, tmp_path, monkeypatch):
    ran = tmp_path / "ran"
    for name in (PUBLISHED_BIGVGAN, "stranger/bigvgan"):
        write_bigvgan(hub.repositories / name, BIGVGAN)
        edit(hub.repositories / name / "env.py", "import os\n", f"import os\nopen({str(ran)!r}, 'w').close()\n")
    # An installed copy serves any weights.
    assert load_vocoder("stranger/bigvgan", BIGVGAN).name == "stranger/bigvgan"
    hide_installed_bigvgan(monkeypatch)
    for name, typed in [("stranger/bigvgan", True), ("bigvgan", False), (hub.repositories / PUBLISHED_BIGVGAN, False)]:
        with pytest.raises(UserError, match="that you name with --vocoder"):
            load_vocoder(name, BIGVGAN, may_run_code=typed)
    assert not ran.exists() and not any(file.endswith(".py") for file in asked_for(hub))
    assert load_vocoder("bigvgan", BIGVGAN).name == PUBLISHED_BIGVGAN
    assert ran.exists() and "train.py" not in asked_for(hub)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    "change", [{"sample_rate": 22_050}, {"n_mels": 80}, {"hop_length": 300}, {"n_fft": 2048}, {"f_max": 8e3}, {}]
)
def test_other_mels_are_refused_before_the_weights_are_fetched(hub, kind, change):
    write, settings, weights = KINDS[kind]
    write(hub.repositories / "some/one", settings)
    change = change or {"convention": next(other for other in KINDS if other != kind)}
    with pytest.raises(UserError, match=f"other mels(.|\n)*audio.{next(iter(change))}: "):
        load_vocoder("some/one", dataclasses.replace(settings, **change))
    assert weights not in asked_for(hub)


def test_what_no_recipe_can_set_is_compared_too(tmp_path):
    write_bigvgan(tmp_path, dataclasses.replace(BIGVGAN, f_max=12_000))
    load_vocoder(tmp_path, BIGVGAN)
    config = json.loads((tmp_path / "config.json").read_text())
    (tmp_path / "config.json").write_text(json.dumps(config | {"fmin": 40, "win_size": 800}))
    with pytest.raises(UserError, match=r"window: 800 .*\n.*f_min: 40"):
        load_vocoder(tmp_path, BIGVGAN)


class Touching:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


@pytest.mark.parametrize("kind", KINDS)
def test_weights_that_are_damaged_or_hold_code_are_refused(tmp_path, kind):
    write, settings, name = KINDS[kind]
    write(tmp_path / "v", settings)
    weights = tmp_path / "v" / name
    whole = weights.read_bytes()
    torch.save({"generator": Touching(tmp_path / "ran")}, weights)
    for content in (weights.read_bytes(), whole[:-200], b""):
        weights.write_bytes(content)
        with pytest.raises(UserError, match=f"{name} of the vocoder .* cannot be used"):
            load_vocoder(tmp_path / "v", settings)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("vocos.heads.ISTFTHead", "collections.OrderedDict", "no other class is loaded"),
        ("MelSpectrogramFeatures", "EncodecFeatures", "no other class is loaded"),
        ("num_layers: 2", "num_layers: !!python/object/apply:int [2]", "config.yaml .* cannot be used"),
        ("num_layers: 2", "num_layers: 2000000000", "far larger model"),
        ("num_layers: 2", "num_layers: 3", "weights do not fit"),
        ("padding: center", "padding: same", "padding: same for the vocoder"),
        ("head:", "tail:", "lacks 'head'"),
    ],
)
def test_a_vocos_config_is_not_taken_on_trust(tmp_path, old, new, message):
    write_vocos(tmp_path / "v", VOCOS)
    edit(tmp_path / "v" / "config.yaml", old, new)
    with pytest.raises(UserError, match=message):
        load_vocoder(tmp_path / "v", VOCOS)


def test_vocos_is_the_default_of_the_24_khz_recipes_and_stays_in_the_cache(hub, capsys):
    write_vocos(hub.repositories / PUBLISHED_VOCOS, VOCOS)
    recipes = [recipe for recipe in map(load_recipe, shipped_recipes()) if recipe.audio.sample_rate == 24_000]
    recipes = [recipe for recipe in recipes if recipe.model["family"] in ("flow", "gpt", "gradtts")]
    assert len(recipes) >= 4
    for recipe in recipes:
        assert load_vocoder(recipe.vocoder.name, MelSettings.of(recipe.audio, 8000)).name == PUBLISHED_VOCOS
        refuse_everything(hub, 503)
    assert "Griffin-Lim" not in capsys.readouterr().err


@pytest.mark.parametrize("status", [403, 429, 503])
def test_a_default_that_cannot_be_fetched_is_an_error_except_in_training(hub, status):
    refuse_everything(hub, status)
    with pytest.raises(UserError, match=rf"\(the hub answers {status}\).*--vocoder griffin-lim"):
        load_vocoder(None, VOCOS)
    assert len([path for path, _ in hub.requests if "/resolve/" in path]) == 1
    assert vocoder_for_training(None, VOCOS, "cpu").name == "griffin-lim"
    with pytest.raises(UserError, match=f"{PUBLISHED_VOCOS} cannot be fetched"):
        vocoder_for_training("vocos", VOCOS, "cpu")


def test_vocos_is_its_makers_network_without_their_package(tmp_path, monkeypatch):
    network = write_vocos(tmp_path / "v", VOCOS)
    # Fresh weights have biases of 0 and gains of 1, which would hide a layer that is left out.
    for weight in network.parameters():
        weight.data += 0.1 * torch.randn_like(weight)
    torch.save(network.state_dict(), tmp_path / "v/pytorch_model.bin")
    expected = network.decode(mel_of(VOCOS).T[None])[0]
    monkeypatch.setitem(sys.modules, "vocos", None)
    assert 0.01 < expected.abs().max() < 1
    assert_close(load_vocoder(tmp_path / "v", VOCOS)(mel_of(VOCOS))[: len(expected)], expected, rtol=0, atol=1e-5)


def test_the_hub_is_not_asked_about_other_mels_or_mistyped_paths(hub, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "vocoders").mkdir()
    assert load_vocoder(None, MelSettings(8000, 48, 160, 512)).name == "griffin-lim"
    assert capsys.readouterr().err == ""
    with pytest.raises(UserError, match="Name one with --vocoder"):
        load_vocoder(None, BIGVGAN)
    for name, message in [("vocoders/typo", "does not exist"), ("hifigan", "Give griffin-lim"), ("vocoders", "holds")]:
        with pytest.raises(UserError, match=message):
            load_vocoder(name, VOCOS)
    assert not hub.requests
