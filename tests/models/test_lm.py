"""The lm family on real decoders of transformers: packing, decoding, pretrained weights, adapters and exports."""

import json
import re

import pytest
import soundfile
import torch
from safetensors.torch import load_file
from torch.nn import functional
from torch.testing import assert_close

from tests.codecs import write_backbone
from tests.harness.ranks import ROOT
from tests.models.tiny import CLIPS, batch_of, clip_losses, tiny_model
from tts_ds.batch import Draws
from tts_ds.cli import main
from tts_ds.config.load import load_recipe
from tts_ds.config.schema import TextConfig
from tts_ds.contract import SpeakOptions
from tts_ds.errors import UserError
from tts_ds.inference.bundle import write_bundle
from tts_ds.models.lm import LM, architecture, backbone, head
from tts_ds.models.lm.sampling import Generation, Sampling
from tts_ds.text.tokenizer import Tokenizer

CPU = torch.device("cpu")
TINY = str(ROOT / "tests" / "tiny-lm.yaml")
WHOLE = ("model.drop_text=0", "model.drop_language=0", "model.drop_frames=0", "model.max_seconds_per_token=0.05")
DEPTH = ("model.layout=depth", "model.depth_width=8", "model.depth_heads=2")
# Whether each is packed, and its keys.
KINDS = {
    "llama": (True, {}),
    "qwen3": (True, {}),
    "gpt2": (True, {}),
    "gpt_neox": (True, {}),
    "phi": (True, {}),
    "granite": (True, {"embedding_multiplier": 3.0, "attention_multiplier": 0.1, "logits_scaling": 4.0}),
    "gemma2": (False, {"sliding_window": 8}),
    "mistral": (False, {"sliding_window": 8}),
    "bloom": (False, {}),
    "mixtral": (True, {"num_local_experts": 3}),
    # Its routers have buffers.
    "glm4_moe": (True, {"n_routed_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 8}),
}


@pytest.fixture(scope="module")
def backbones(tmp_path_factory):
    return {kind: write_backbone(tmp_path_factory.mktemp(kind), kind, **keys) for kind, (_, keys) in KINDS.items()}


def pretrained(folder, *keys):
    keys = (f"model.backbone={folder}", *WHOLE, *keys)
    recipe = load_recipe("lm-small", keys)
    model = tiny_model("lm-small", keys, vocabulary_size=262).eval()
    tokenizer = Tokenizer(LM.own_tokenizer(model.config))
    with torch.no_grad():
        for name, values in model.pretrained_weights(tokenizer.symbols).items():
            model.state_dict()[name].copy_(values)
        model.layout.head.weight.normal_(generator=torch.Generator().manual_seed(0))[-1] = 0
    return model, recipe, tokenizer


@torch.no_grad()
def decoded_losses(model, clip):
    """The sum of -log p, as synthesis would meet this clip's codes, beside a longer text."""
    codes, layout, taken = torch.tensor(clip.features["codes"]), model.layout, []
    decoder = model.decoder([clip.tokens, clip.tokens * 2], [2 if clip.language else 0] * 2, [codes[:0]] * 2)
    wanted = iter([*codes.flatten().tolist(), layout.size, *[0] * layout.codebooks])

    def choose(book, log_probabilities):
        taken.append(log_probabilities[0, code := next(wanted)])
        return torch.full((2,), code % layout.size)

    for _ in range(len(codes) + 1):
        layout.next_frame(decoder.hidden, choose, lambda x: decoder.step(x) or decoder.hidden)
    return -sum(taken[: codes.numel() + 1])


@pytest.mark.parametrize(("kind", "keys"), [*((kind, ()) for kind in KINDS), ("llama", DEPTH)])
def test_a_packed_clips_loss_is_what_cached_decoding_gives_its_codes(backbones, kind, keys):
    model = pretrained(backbones[kind], *keys)[0].train()
    assert backbone.can_pack(model.backbone) == KINDS[kind][0]
    in_training = sum(clip_losses(model, batch_of(model)).values())
    assert_close(in_training, torch.stack([decoded_losses(model.eval(), clip) for clip in CLIPS]), rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("kind", KINDS)
@torch.no_grad()
def test_the_backbone_computes_what_transformers_does_with_its_files(backbones, kind):
    model, ids = pretrained(backbones[kind])[0], torch.arange(5, 30)
    stock = architecture.transformers().AutoModel.from_pretrained(backbones[kind])
    ours = backbone.hidden_states(
        model.backbone, model.text_embedding()(ids), backbone.Packing(torch.tensor([25]), CPU)
    )
    assert_close(ours, stock(ids[None]).last_hidden_state[0], rtol=1e-4, atol=1e-4)
    spreads = [float(table(ids).std()) for table in (model.layout.embedding, stock.get_input_embeddings())]
    assert spreads[0] == pytest.approx(spreads[1], rel=0.2)


def test_the_chunked_loss_is_cross_entropy_and_keeps_no_logits(monkeypatch):
    monkeypatch.setitem(head._CHUNK, "cpu", 500)
    layer, x, targets = head.Head(6, 50), torch.randn(37, 6, requires_grad=True), torch.randint(50, (37,))
    kept, scale = [], torch.randn(37)
    with torch.autograd.graph.saved_tensors_hooks(lambda t: kept.append(t.numel()) or t, lambda t: t):
        ours = layer(x, targets)
    plain = functional.cross_entropy(x @ layer.weight.T, targets, reduction="none")
    assert_close(*([loss, *torch.autograd.grad(loss @ scale, (x, layer.weight))] for loss in (ours, plain)))
    assert max(kept) < 37 * 50


def greedy(model, tokens):
    return model.speak([tokens], None, Draws([0], 0, CPU), SpeakOptions(temperature=0))[0].target


def assert_stock_generate_agrees(model, recipe, tokenizer, folder, text):
    write_bundle(folder / "bundle", model, recipe, tokenizer)
    assert main(["export", str(folder / "bundle"), str(folder / "stock"), "--format", "transformers"]) == 0
    ours = greedy(model, tokenizer.encode(text))
    program = re.search("```python\n(.*?)```", (folder / "stock/README.md").read_text(), re.DOTALL)[1]
    program = program.replace("FOLDER", str(folder / "stock")).replace("Words to say.", text)
    program = program.replace("**prompt,", f"**prompt, do_sample=False, max_new_tokens={ours.numel()},")
    exec(program.replace("speech.wav", str(folder / "speech.wav")), names := {})
    assert len(ours) > 2
    assert torch.equal(names["codes"], ours)
    assert soundfile.info(folder / "speech.wav").frames == 400 * len(ours)
    asked = names["tokenizer"].apply_chat_template([{"role": "user", "content": text}], return_dict=True)
    assert asked["input_ids"] == names["prompt"].input_ids[0].tolist()
    assert "auto_map" not in json.loads((folder / "stock/config.json").read_text())


@pytest.mark.parametrize(
    ("kind", "keys"), [*((kind, ()) for kind in KINDS), *((kind, ("model.lora_rank=2",)) for kind in ("llama", "gpt2"))]
)
def test_the_cards_program_gives_the_same_greedy_codes_with_stock_transformers(backbones, kind, keys, tmp_path):
    assert_stock_generate_agrees(*pretrained(backbones[kind], *keys), tmp_path, "abc  hgf, é!")


@pytest.mark.parametrize("kind", ["char", "bpe", "unigram"])
def test_so_does_it_with_a_tokenizer_of_ours(kind, tmp_path):
    texts = ["the cat sat on the mat", "that hat is on the cat", "a man ran, then sat"] * 5
    tokenizer = Tokenizer.train(TextConfig(kind=kind, vocabulary_size=30), dict.fromkeys("".join(texts), 1), texts)
    model = tiny_model(TINY, WHOLE, tokenizer.size)
    assert_stock_generate_agrees(model, load_recipe(TINY), tokenizer, tmp_path, "then the man sat on  that hat")


def test_only_a_flat_lm_is_exported_for_transformers(tmp_path, capsys):
    for name, keys, message in ((TINY, DEPTH, "model.layout=flat"), ("flow-tiny", (), "only lm")):
        bundle, tokenizer = tmp_path / str(len(keys)), Tokenizer.train(TextConfig(), {"a": 1}, [])
        write_bundle(bundle, tiny_model(name, keys), load_recipe(name, keys), tokenizer)
        assert main(["export", str(bundle), str(tmp_path / "stock"), "--format", "transformers"]) == 2
        assert message in capsys.readouterr().err
    assert not (tmp_path / "stock").exists()


def test_a_pretrained_tokenizer_keeps_special_tokens_as_text_and_joins_a_prompt(backbones):
    tokenizer = pretrained(backbones["llama"])[2]
    assert 0 not in tokenizer.encode("a <|end|>")
    assert tokenizer.decode(tokenizer.encode("語 abc")) == "語 abc"
    assert tokenizer.encode_prompt("abc.") + tokenizer.encode("abd") == tokenizer.encode("abc. abd")
    trained = Tokenizer(tokenizer.model, unseen=set(range(262)) - set(tokenizer.encode("abc é")))
    assert trained.missing({"a": 1, "é": 1, "語": 2}) == {"語": 2}


def test_tags_guidance_and_the_bound_of_length_do_their_work():
    model = tiny_model(TINY, ["model.max_seconds_per_token=0.1"])

    def codes(text=(1, 2, 3), **options):
        (speech,) = model.speak([text], None, Draws([0], 0, CPU), SpeakOptions(temperature=0, **options))
        return speech.target, speech.is_cut_short

    with torch.no_grad():
        model.layout.head.weight.mul_(30)[-1] = model.layout.head.weight[:-1].mean(0)
    assert [(len(own), is_cut) for own, is_cut in (codes(), codes((1,) * 10), codes(max_seconds=0.5))] == [
        (26, True), (40, True), (10, True),
    ]  # fmt: skip
    for options in ({"language": 1}, {"guidance": 5}, {"repetition_penalty": 100}):
        assert not torch.equal(codes()[0], codes(**options)[0])


def test_a_code_that_fills_the_last_second_is_drawn_again():
    model = tiny_model(TINY, ["model.codebooks=1"])
    model.layout.head.forward = lambda x: torch.tensor([[0.0, -50, *[-99] * 15]])
    decoder, uniforms = model.decoder([(1,)], [0], [torch.zeros(0, 1).long()]), torch.full((1, 21, 2), 0.5)
    with torch.no_grad():
        ((codes, *_),) = Generation(model.layout, decoder, Sampling(1, 0, 1, 1, 0), [20], uniforms, 10).run()
    assert codes[:, 0].tolist()[:9] == [0] * 7 + [1] * 2


def test_ranks_are_balanced_by_the_layouts_own_cost():
    flat, depth = (tiny_model("lm-tiny", ["model.codebooks=3", *keys]) for keys in ((), DEPTH))
    assert LM.attention_seconds(depth.config, depth.setup) > 2.5 * LM.attention_seconds(flat.config, flat.setup)


@pytest.mark.parametrize(
    ("key", "message"),
    [
        ("model.architecture.hiden_size=8", "Did you mean hidden_size?"),
        ("model.architecture.model_type=wav2vec2", "no decoder"),
        ("model.architecture.hidden_size=wide", "transformers refuses"),
        ("model.architecture.num_key_value_heads=3", "to a divisor of 2"),
        ("model.backbone=gpt2", "start from the recipe lm-small"),
        ("model.lora_rank=4", "would freeze random weights"),
    ],
)
def test_mistaken_keys_are_named(key, message):
    with pytest.raises(UserError, match=re.escape(message)):
        tiny_model(TINY, [key])


def test_tokens_that_a_corpus_adds_leave_the_pretrained_rows_as_they_are(backbones):
    keys = [f"model.backbone={backbones['llama']}"]
    published = load_file(backbones["llama"] / "model.safetensors")["model.embed_tokens.weight"]
    table = tiny_model("lm-small", keys, 280).pretrained_weights(["?"] * 280)["backbone.embed_tokens.weight"]
    assert torch.equal(table[:272], published)
    assert table[272:].all()


def test_a_strangers_architecture_names_no_code_to_fetch():
    hostile = {"model_type": "llama", "attn_implementation": "someone/kernel", "_attn_implementation": "someone/kernel"}
    config = architecture.parsed(json.dumps(hostile | {"auto_map": {"AutoModel": "someone--x.Y"}}), 10)
    assert "someone" not in str(vars(config))
