"""The multi-rate backbone's rates, and what it saves. test_conformance.py holds it to the model contract."""

from types import SimpleNamespace

import pytest
import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

from tests.harness.ranks import TINY_FLOW
from tests.models.tiny import RATE, batch_of, clip_losses, noise_clip, tiny_model
from tts_ds.audio.mel import MelSettings
from tts_ds.config.load import load_recipe
from tts_ds.contract import ModelSetup, Step
from tts_ds.errors import UserError
from tts_ds.inference.f5.settings import their_config
from tts_ds.models import build_model, parse_model
from tts_ds.models.flow.text import AlignedText
from tts_ds.nn.durations import even_durations
from tts_ds.nn.packing import Packing
from tts_ds.nn.tokens import Tokens

MULTIRATE = ("model.backbone=multirate", "model.layers=6")
META = torch.device("meta")
SECONDS, TOKENS_A_SECOND = range(2, 31, 4), 14


@pytest.mark.parametrize(("hop", "outer_rows", "core_rows"), [(160, 52, 26), (85, 48, 24), (80, 52, 26), (46, 44, 22)])
def test_the_core_runs_at_about_23_rows_a_second_at_any_frame_rate(hop, outer_rows, core_rows):
    model = tiny_model(TINY_FLOW, (*MULTIRATE, f"audio.hop_length={hop}"))
    seen = []
    for block in model.blocks():
        block.register_forward_pre_hook(lambda _, inputs: seen.append(int(inputs[2].packing.lengths[0])))
    one_second = noise_clip(0, RATE, 3)
    clip_losses(model, batch_of(model, [one_second]))
    assert seen == [outer_rows, *[core_rows] * 4, outer_rows]


def test_the_core_reaches_every_frame_of_its_clip_and_none_of_another():
    model = tiny_model(TINY_FLOW, (*MULTIRATE, "model.outer_layers=0", "audio.hop_length=80"))
    frames = Packing(torch.tensor([61, 1, 7]), torch.device("cpu"))
    noisy, prompt, text = (torch.randn(frames.rows, width) for width in (13, 13, 10))
    before = model.backbone(noisy, prompt, text, torch.full((3,), 0.5), frames)
    text[60] += 10
    after = model.backbone(noisy, prompt, text, torch.full((3,), 0.5), frames)
    assert (before != after).any(1).tolist() == [True] * 61 + [False] * 8


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ((*MULTIRATE, "model.outer_layers=6"), "leaves none of model.layers for the core. Set it to 5 or less"),
        (("model.outer_layers=1",), "can have no effect"),
    ],
)
def test_outer_layers_that_cannot_work_are_refused(keys, message):
    with pytest.raises(UserError, match=message):
        tiny_model(TINY_FLOW, keys)


def test_it_is_not_exported_as_f5_tts():
    recipe = load_recipe("flow-f5", ["model.backbone=multirate"])
    with pytest.raises(UserError, match=r"model\.backbone is multirate"):
        their_config(parse_model(recipe.model)[1], MelSettings.of(recipe.audio, 24_000))


def forward_operations(model, frames, tokens):
    """Count with torch the operations of the text encoder, the aligner's network and the backbone, on one clip."""
    text = Tokens(torch.zeros(tokens, dtype=torch.int64, device=META), Packing(torch.tensor([tokens]), META))
    rows, mel = Packing(torch.tensor([frames]), META), torch.empty(frames, 100, device=META)
    with FlopCounterMode(display=False) as counter:
        if model.speaks_by_alignment():
            model.timing.predict(text)
        aligned = AlignedText(text, rows, even_durations(text.packing, rows.lengths))
        condition = model.text_condition(aligned, torch.zeros(1, dtype=torch.bool, device=META))
        model.backbone(mel, mel, condition, torch.zeros(1, device=META), rows)
    return counter.get_total_flops()


def attend_to_the_one_clip(query, key, value, packing, is_causal):
    """Attention in plain products, which torch's counter knows, without the rows that only round the size up."""
    rows = int(packing.lengths[0])
    with sdpa_kernel(SDPBackend.MATH):
        torch.nn.functional.scaled_dot_product_attention(*(x[None, :rows].transpose(1, 2) for x in (query, key, value)))
    return value


def test_flow_base_needs_under_a_third_of_flow_f5s_operations_with_as_many_weights(monkeypatch):
    monkeypatch.setattr("tts_ds.nn.attention.fastest_kernel", lambda *_: attend_to_the_one_clip)
    counted, weights = {}, {}
    for name in ("flow-base", "flow-f5"):
        recipe = load_recipe(name, ["model.aid_updates=0"])
        mel = MelSettings.of(recipe.audio, 24_000)
        with META:
            model = build_model(recipe.model, ModelSetup(2545, mel))
        frames = torch.tensor([round(seconds * mel.frame_rate) for seconds in SECONDS])
        tokens = torch.tensor(SECONDS) * TOKENS_A_SECOND
        counted[name] = sum(map(forward_operations, [model] * len(frames), frames.tolist(), tokens.tolist()))
        weights[name] = sum(weight.numel() for weight in model.parameters())
        lengths = SimpleNamespace(frame_lengths=frames, token_lengths=tokens)
        assert model.flops(lengths, Step(1, model.phases(1)[0], draws=None)) / 3 == pytest.approx(
            counted[name], rel=0.05
        )
    assert counted["flow-base"] < counted["flow-f5"] / 3
    assert weights["flow-base"] == pytest.approx(weights["flow-f5"], rel=0.1)
