"""To f5-tts's files and back, without that package. `make f5-test` compares with the package itself."""

import shutil
from collections import Counter
from dataclasses import replace

import pytest
import torch
from safetensors.torch import load_file, save_file

from tests.models.tiny import tiny_model
from tts_ds.cli import main
from tts_ds.config.load import load_recipe
from tts_ds.config.schema import TextConfig
from tts_ds.errors import UserError
from tts_ds.inference.bundle import write_bundle
from tts_ds.inference.f5.exporting import export_f5
from tts_ds.inference.f5.importing import import_f5
from tts_ds.inference.f5.vocabulary import read_vocabulary, vocabulary_text
from tts_ds.inference.f5.weights import PREFIX
from tts_ds.inference.loading import open_model
from tts_ds.inference.synthesizer import Synthesizer
from tts_ds.models import parse_model
from tts_ds.text.f5_vocab import F5Vocabulary, cut
from tts_ds.text.tokenizer import Tokenizer

SHRUNK = ["model.width=32", "model.layers=2", "model.heads=2", "model.text_width=8", "audio.n_mels=8"]
SYMBOLS = [" ", ",", "a", "a1", "b", "hao3", "ni2", "é", "\x85", "\u2028"]
VOCAB = "".join(f"{symbol}\n" for symbol in SYMBOLS)
# From the state dicts of f5-tts's DiT and UNetT at that size.
THEIR_SHAPES = {
    "flow-f5": {
        "text_embed.text_embed.weight": (11, 8),
        "text_embed.text_blocks.3.grn.gamma": (1, 1, 16),
        "input_embed.conv_pos_embed.conv1d.2.weight": (32, 2, 31),
        "transformer_blocks.1.attn_norm.linear.weight": (192, 32),
        "transformer_blocks.1.attn.to_out.0.bias": (32,),
        "transformer_blocks.0.ff.ff.0.0.weight": (64, 32),
        "rotary_embed.inv_freq": (8,),
    },
    "flow-e2": {
        "layers.0.1.g": (32,),
        "layers.0.2.to_k.weight": (32, 32),
        "layers.1.0.weight": (32, 64),
        "layers.1.4.ff.2.weight": (32, 128),
        "norm_out.g": (32,),
    },
}


def bundle_of(folder, name="flow-f5", overrides=(), tokenizer=None):
    tokenizer = tokenizer or Tokenizer(F5Vocabulary(SYMBOLS).stored())
    model = tiny_model(name, [*SHRUNK, *overrides], tokenizer.size)
    write_bundle(folder, model, load_recipe(name, [*SHRUNK, *overrides]), tokenizer)
    return model


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    folder = tmp_path_factory.mktemp("f5")
    bundle_of(folder / "bundle")
    export_f5(folder / "bundle", folder / "theirs")
    return folder / "theirs"


@pytest.fixture
def theirs(exported, tmp_path):
    return shutil.copytree(exported, tmp_path / "theirs")


@pytest.mark.parametrize(
    ("name", "overrides"),
    [("flow-f5", []), ("flow-f5", ["model.mask_filler=false", "model.rotary_heads=1"]), ("flow-e2", [])],
)
def test_the_round_trip_changes_nothing(tmp_path, name, overrides):
    model = bundle_of(tmp_path / "ours", name, overrides)
    assert main(["f5", "export", f"{tmp_path}/ours", f"{tmp_path}/theirs"]) == 0
    written = load_file(tmp_path / "theirs/model.safetensors")
    assert {key: written[PREFIX + key].shape for key in THEIR_SHAPES[name]} == THEIR_SHAPES[name]
    assert (tmp_path / "theirs/vocab.txt").read_bytes() == VOCAB.encode()
    assert main(["f5", "import", f"{tmp_path}/theirs/model.safetensors", f"{tmp_path}/back"]) == 0
    back = open_model(tmp_path / "back")
    assert (parse_model(back.recipe.model)[1], back.setup.mel) == (
        replace(model.config, aid_updates=0),
        model.setup.mel,
    )
    assert all(
        torch.equal(back.read(key), weight) for key, weight in model.state_dict().items() if not key.startswith("aid.")
    )
    assert len(next(Synthesizer.load(tmp_path / "back", vocoder="griffin-lim").speak(["a 你好"], steps=1)))


def test_a_trainers_file_gives_its_average_and_a_named_config_its_design(theirs, tmp_path):
    average = {key: weight.half() for key, weight in load_file(theirs / "model.safetensors").items()}
    live = {key.removeprefix("ema_model."): weight + 1 for key, weight in average.items()}
    torch.save({"model_state_dict": live, "ema_model_state_dict": average, "update": 5}, theirs / "model_last.pt")
    import_f5(theirs / "model_last.pt", tmp_path / "back", config="F5TTS_Base")
    back = open_model(tmp_path / "back")
    assert torch.equal(back.read("backbone.output.weight"), average[PREFIX + "proj_out.weight"].float())
    assert (back.recipe.model["mask_filler"], back.recipe.model["rotary_heads"]) == (False, 1)


def test_a_published_folders_name_tells_the_design(theirs, tmp_path):
    (theirs / "config.yaml").unlink()
    import_f5(theirs.rename(theirs.with_name("F5TTS_Base")) / "model.safetensors", tmp_path / "back")
    assert open_model(tmp_path / "back").recipe.model["rotary_heads"] == 1


def test_a_design_that_nothing_tells_is_not_guessed(theirs, tmp_path):
    (theirs / "config.yaml").unlink()
    with pytest.raises(UserError, match="Give --config F5TTS_v1_Base, or --config F5TTS_Base"):
        import_f5(theirs / "model.safetensors", tmp_path / "back")
    assert not (tmp_path / "back").exists()


def test_a_pickle_cannot_run_code(theirs, tmp_path):
    class Trap:
        def __reduce__(self):
            return open, (str(tmp_path / "ran"), "w")

    torch.save({"ema_model_state_dict": Trap()}, theirs / "model.pt")
    with pytest.raises(UserError, match="could run code"):
        import_f5(theirs / "model.pt", tmp_path / "back")
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"long_skip_connection.weight": torch.ones(32, 64)}, "long_skip_connection.weight is unused"),
        ({"proj_out.bias": None}, "proj_out.bias is missing"),
        ({"proj_out.weight": None}, "lacks a weight"),
        ({"proj_out.bias": torch.ones(9)}, r"is \[9\], not \[8\]"),
        ({"proj_out.bias": torch.full((8,), torch.inf)}, "not finite"),
        ({"text_embed.text_embed.weight": torch.ones(20, 8)}, "has 19 tokens"),
    ],
)
def test_weights_that_do_not_fit_are_named(theirs, tmp_path, change, message):
    weights = load_file(theirs / "model.safetensors") | {PREFIX + key: weight for key, weight in change.items()}
    save_file({key: weight for key, weight in weights.items() if weight is not None}, theirs / "other.safetensors")
    with pytest.raises(UserError, match=message):
        import_f5(theirs / "other.safetensors", tmp_path / "back")
    assert not (tmp_path / "back").exists()


@pytest.mark.parametrize("size", [0, 5, 100, -1])
@pytest.mark.parametrize("file", ["model.safetensors", "model.pt"])
def test_a_file_cut_short_is_explained(theirs, tmp_path, file, size):
    torch.save(load_file(theirs / "model.safetensors"), theirs / "model.pt")
    (theirs / file).write_bytes((theirs / file).read_bytes()[:size])
    with pytest.raises(UserError, match="no checkpoint"):
        import_f5(theirs / file, tmp_path / "back")


def test_a_model_trained_here_leaves_with_its_space_first(tmp_path):
    tokenizer = Tokenizer.train(TextConfig(), Counter("ab\n"), []).extended("ж")
    table = bundle_of(tmp_path / "ours", tokenizer=tokenizer).text_embedding().weight
    export_f5(tmp_path / "ours", tmp_path / "theirs")
    import_f5(tmp_path / "theirs/model.safetensors", tmp_path / "back")
    back = open_model(tmp_path / "back")
    assert back.tokenizer.symbols == [" ", "a", "b", "ж"]
    rows, old_rows = (
        [0, *(n + 1 for n in ids)] for ids in (back.tokenizer.encode("b жa"), tokenizer.encode("b жa")[1:])
    )
    assert torch.equal(back.read("text.embedding.weight")[rows], table[old_rows])


def test_a_model_that_f5_tts_cannot_run_is_refused(tmp_path):
    bundle_of(tmp_path / "aligned", "flow-small")
    with pytest.raises(UserError, match=r"model\.alignment is monotonic, not filler"):
        export_f5(tmp_path / "aligned", tmp_path / "theirs")
    bundle_of(tmp_path / "bpe", tokenizer=Tokenizer.train(TextConfig(kind="bpe"), Counter("ab"), ["abab ab"]))
    with pytest.raises(UserError, match="longer pieces"):
        export_f5(tmp_path / "bpe", tmp_path / "theirs")


@pytest.mark.parametrize(
    "content",
    [
        VOCAB.replace("\n", "\r\n").encode(),
        VOCAB.encode("utf-8-sig"),
        VOCAB.encode("utf-16"),
        VOCAB[:-1].encode(),
        VOCAB[1:].encode(),
        (VOCAB + "\n\n").encode(),
        VOCAB.replace("\n", " \n").replace("é", "e\u0301").encode(),
    ],
)
def test_a_vocabulary_reads_the_same_however_it_was_saved(tmp_path, content):
    (tmp_path / "vocab.txt").write_bytes(content)
    assert read_vocabulary(tmp_path / "vocab.txt", len(SYMBOLS)).symbols == SYMBOLS


def test_of_a_repeated_symbol_the_last_line_counts_both_ways(tmp_path):
    (tmp_path / "vocab.txt").write_text(" \na\nb\na\n")
    tokenizer = read_vocabulary(tmp_path / "vocab.txt", 4)
    assert tokenizer.encode("a") == (3,)
    assert vocabulary_text(tokenizer.symbols) == " \n<1>\nb\na\n"


def test_texts_are_cut_as_f5_tts_cuts_them():
    assert cut("So;it’s naïve") == list("So, it's naï ve")
    tokenizer = Tokenizer(F5Vocabulary(SYMBOLS).stored())
    assert tokenizer.encode("a ☃你好") == (2, 0, 0, 0, 6, 0, 5)
    assert tokenizer.encode_prompt("a") == (2, 0)
    assert tokenizer.missing(Counter("a;好 ж\n")) == {"ж": 1}
    assert tokenizer.extended("aж我").symbols == [*SYMBOLS, "wo3", "ж"]
