"""The model contract, checked in one process on every registered family."""

import contextlib
import dataclasses

import pytest
import torch
from torch.testing import assert_close
from torch.utils._pytree import tree_leaves

from tests.evaluation.models import write_wavlm
from tests.harness.ranks import ROOT
from tests.models.tiny import CLIPS, SPEAKING, VOCABULARY_SIZE, batch_of, clip_losses, outputs, tiny_model
from tts_ds.batch import Draws
from tts_ds.config.load import load_recipe
from tts_ds.config.schema import TextConfig
from tts_ds.contract import Prompt, Request, SpeakOptions, Step, Synthesizes, Vocodes, draws_of
from tts_ds.inference.bundle import write_bundle
from tts_ds.inference.coder import Coder
from tts_ds.inference.loading import open_model
from tts_ds.models import FAMILIES
from tts_ds.text.tokenizer import Tokenizer

# Options that change which modules run, beside each family's tiny recipe as shipped.
VARIANTS = {
    "flow": [
        ("model.backbone=unett", "model.time_shift=3"),
        ("model.backbone=multirate",),
        ("model.backbone=multirate", "model.alignment=filler", "model.outer_layers=2", "audio.hop_length=80"),
        ("audio.convention=bigvgan",),
        ("model.alignment=filler",),
        ("model.alignment=filler", "model.mask_filler=false"),
        ("model.alignment=stretch",),
        ("model.durations=mean",),
        ("model.reference_prompts=1", "model.voice_width=6", "model.drop_prompt=0.1", "data.quality_score=snr"),
        ("model.alignment=filler", "model.backbone=unett", "model.text_layers=0", "model.rotary_heads=1"),
    ],
    "gradtts": [("model.unet_widths=6,10", "model.activation=mish", "audio.n_mels=13", "model.blanks=false")],
    "lm": [("model.layout=depth",)],
    "vocoder": [("model.generator=vocos",), ("audio.hop_length=147",)],
    "vits": [
        (
            "model.blanks=false",
            "model.decoder=hifigan",
            "model.upsample_rates=8,5,4",
            "model.decoder_width=32",
            "model.duration_flows=2",
        )
    ],
    "styletts2": [
        ("model.decoder=hifigan", "model.upsample_rates=32,5", "model.decoder_width=16", "model.bert_shares_layers=no")
    ],
}
# For speed. An untrained GPT never stops by itself.
ALWAYS = {
    "gpt": ("model.max_seconds=1",),
    "lm": ("model.codebooks=3", "model.architecture.num_hidden_layers=2", "model.max_seconds_per_token=0.01"),
    "vits": ("model.segment_seconds=0.4",),
    "styletts2": ("model.segment_seconds=0.4", "model.speech_seconds=0.2"),
}
CASES = [
    (family, (*ALWAYS.get(family, ()), *overrides))
    for family in FAMILIES
    for overrides in [(), *VARIANTS.get(family, [])]
]
TEXTS = [(1, 2, 3, 4, 5), (0,)]


@pytest.fixture(params=CASES, ids=lambda case: " ".join([case[0], *case[1]]))
def model(request):
    family, overrides = request.param
    if family == "styletts2" and request.node.get_closest_marker("gpu"):
        # The GPU kit's node has no hub to take Whisper from.
        wavlm = write_wavlm(request.getfixturevalue("tmp_path"))
        overrides = (*overrides, f"model.speech_model={wavlm}", "model.speech_model_width=16")
    # The variants of flow have language tags, and the plain one has none.
    scale = (0, 2, 3) if "data.quality_score=snr" in overrides else ()
    return tiny_model(recipe_of(family), overrides, languages=("de", "en") if overrides else (), quality_scale=scale)


@pytest.fixture
def speaker(model):
    if not isinstance(model, Synthesizes):
        pytest.skip("it is a vocoder")
    return model


def recipe_of(family):
    return f"{family}-tiny" if family in SPEAKING else ROOT / "tests" / f"tiny-{family}.yaml"


def speak(model, texts, keys, prompt=None, seed=0, device="cpu", **options):
    draws = Draws(keys, seed, torch.device(device))
    if isinstance(model, Vocodes):
        mel = batch_of(model, CLIPS[: len(texts)], device).mel
        return list(model.eval().vocode(mel, draws).detach())
    speeches = model.eval().speak(texts, prompt, draws, SpeakOptions(steps=2, **options))
    return [heard(model, speech) for speech in speeches]


def heard(model, speech):
    """Return the speech's mel, or else its waveform."""
    return Coder(model.setup, torch.device("cpu")).waveform_of(speech) if speech.mel is None else speech.mel


def prompt_of(model, clip):
    batch = batch_of(model, [clip])
    encoded = None if model.setup.target.is_mel else batch.target.values[0]
    return Prompt(batch.mel[0], batch.waveform[0], clip.tokens, encoded=encoded)


def cast_parameters(model, dtype):
    for parameter in model.parameters():
        parameter.data = parameter.data.to(dtype)


def test_a_clips_loss_is_the_same_alone_or_in_a_batch(model):
    for phase in model.phases(100):
        run_on_all = clip_losses(model, batch_of(model), phase)
        alone = [clip_losses(model, batch_of(model, [clip]), phase) for clip in CLIPS]
        for name, values in run_on_all.items():
            assert values.isfinite().all()
            assert_close(values, torch.cat([losses[name] for losses in alone]), rtol=1e-4, atol=1e-4)


@torch.no_grad()
@pytest.mark.usefixtures("speaker")
def test_new_tokens_go_after_all_the_old_rows(model):
    setup = dataclasses.replace(model.setup, vocabulary_size=model.setup.vocabulary_size + 3)
    grown, batch = type(model)(model.config, setup), batch_of(model)
    for name, weight in model.state_dict().items():
        grown.state_dict()[name][tuple(map(slice, weight.shape))] = weight
    assert_close(grown.text_fit(batch, batch.draws(0), 0.9), model.text_fit(batch, batch.draws(0), 0.9))


def test_units_cover_the_losses_and_add_up_over_clips(model):
    def units(clips, phase):
        batch = batch_of(model, clips)
        return model.units(batch, Step(phase.first_update, phase, batch.draws(0)))

    for phase in model.phases(100):
        run_on_all, alone = units(CLIPS, phase), [units([clip], phase) for clip in CLIPS]
        assert run_on_all == pytest.approx({unit: sum(counts[unit] for counts in alone) for unit in run_on_all})
        for output in outputs(model, batch_of(model), phase).values():
            assert all(run_on_all[loss.unit] > 0 for loss in output.losses.values())


def test_all_randomness_comes_from_the_draws(model):
    batch, state = batch_of(model), torch.get_rng_state()
    for phase in model.phases(100):
        assert_close(clip_losses(model, batch, phase), clip_losses(model, batch, phase), rtol=0, atol=0)
    assert_close(speak(model, TEXTS, [0, 1]), speak(model, TEXTS, [0, 1]), rtol=0, atol=0)
    has_noise = getattr(model.config, "generator", "") != "vocos"
    assert torch.equal(speak(model, TEXTS, [0, 1])[0], speak(model, TEXTS, [0, 1], seed=1)[0]) != has_noise
    assert torch.equal(state, torch.get_rng_state())


def test_every_batch_runs_the_same_modules_in_the_same_order(model):
    calls = []
    for name, module in model.named_modules():
        module.register_forward_pre_hook(lambda *_, name=name: calls.append(name))
    for phase in model.phases(100):
        orders = set()
        for seed in range(10):
            calls.clear()
            outputs(model, batch_of(model, [CLIPS[seed % len(CLIPS)]]), phase, seed=seed)
            orders.add(tuple(calls))
        assert len(orders) == 1
        assert calls


def test_modules_return_only_what_zero3_can_find_the_tensors_in(model):
    kinds = set()
    for module in model.modules():
        module.register_forward_hook(lambda _, __, output: kinds.update(map(type, tree_leaves(output))))
    for phase in model.phases(100):
        outputs(model, batch_of(model), phase)
    assert kinds - {type(None)} == {torch.Tensor}


@contextlib.contextmanager
def parameters_only_in_their_own_forward(model):
    """Outside its module's forward a parameter holds NaN, where under ZeRO-3 it would hold nothing."""
    values = {parameter: parameter.data for parameter in model.parameters()}

    def gather(module, *_):
        for parameter in module.parameters(recurse=False):
            parameter.data = values[parameter]

    def release(module, *_):
        for parameter in module.parameters(recurse=False):
            parameter.data = torch.full_like(values[parameter], torch.nan)

    for module in model.modules():
        release(module)
        module.register_forward_pre_hook(gather)
        module.register_forward_hook(release)
    with torch.no_grad():
        yield


def test_a_parameter_is_used_only_in_its_own_modules_forward(model):
    batch = batch_of(model)
    expected = [clip_losses(model, batch, phase) for phase in model.phases(100)]
    with parameters_only_in_their_own_forward(model):
        assert_close([clip_losses(model, batch, phase) for phase in model.phases(100)], expected)


def test_every_parameter_is_in_one_part_and_gets_a_gradient(model):
    children = [child for part in model.parts().values() for child in part]
    assert len(children) == len(set(children))
    assert {name.partition(".")[0] for name, _ in model.named_parameters()} <= set(children)
    for phase in model.phases(100):
        sum(values.sum() for values in clip_losses(model, batch_of(model), phase).values()).backward()
    trained = {
        name: weight
        for name, weight in model.named_parameters()
        if name.partition(".")[0] not in model.kept_from_base_model
    }
    assert [name for name, weight in trained.items() if weight.grad is None or not weight.grad.any()] == []
    assert all(weight.grad.isfinite().all() for weight in trained.values())


def test_buffers_change_only_in_advance_from_sums_that_add_up(model):
    def sums(clips):
        results = [outputs(model, batch_of(model, clips), phase) for phase in model.phases(100)]
        return {name: value for result in results for output in result.values() for name, value in output.sums.items()}

    before = {name: value.clone() for name, value in model.state_dict().items()}
    run_on_all, first, rest = sums(CLIPS), sums(CLIPS[:2]), sums(CLIPS[2:])
    assert_close(dict(model.state_dict()), before, rtol=0, atol=0)
    assert_close(run_on_all, {name: first[name] + rest[name] for name in run_on_all})


@pytest.mark.parametrize(
    ("device", "dtype"),
    [
        ("cpu", torch.bfloat16),
        *(pytest.param("cuda", dtype, marks=pytest.mark.gpu) for dtype in (torch.float32, torch.bfloat16, torch.half)),
    ],
)
def test_other_precisions_and_devices_give_nearly_the_same_float32_losses(model, device, dtype, gpu_device):
    device = gpu_device.type if device == "cuda" else device

    def of_every_phase(batch):
        phases = model.phases(100)
        return {
            (phase.name, *name): each for phase in phases for name, each in clip_losses(model, batch, phase).items()
        }

    expected = of_every_phase(batch_of(model))
    cast_parameters(model.to(device), dtype)
    losses = of_every_phase(batch_of(model, device=device))
    for name, values in losses.items():
        assert values.dtype == torch.float32
        assert_close(values.sum().cpu(), expected[name].sum(), rtol=0.1, atol=0.01)
    sum(values.mean() for values in losses.values()).backward()
    assert all(weight.grad.isfinite().all() for weight in model.parameters() if weight.grad is not None)
    assert all(speech.isfinite().all() for speech in speak(model, TEXTS, [0, 1], device=device))


@pytest.mark.usefixtures("speaker")
def test_text_fit_is_per_clip_and_follows_the_text_through_its_embedding(model):
    def fit(batch):
        return model.text_fit(batch, batch.draws(0), noise=0.9)

    batch = batch_of(model)
    true = fit(batch)
    assert_close(true, torch.cat([fit(batch_of(model, [clip])) for clip in CLIPS]), rtol=1e-4, atol=1e-5)
    other = fit(
        batch.with_texts([("", tuple((token + 1) % VOCABULARY_SIZE for token in clip.tokens)) for clip in CLIPS])
    )
    assert (true != other)[:3].all()
    true.sum().backward()
    assert model.text_embedding().weight.grad.any()


@pytest.mark.usefixtures("speaker")
def test_an_alignment_accounts_for_every_frame(model):
    batch = batch_of(model)
    alignment = model.align(batch)
    if alignment is None:
        pytest.skip("it has no aligner")
    assert alignment.log_likelihood.shape == (*batch.tokens.shape, batch.mel.shape[1])
    assert torch.equal(alignment.durations.sum(1), batch.frame_lengths)
    is_token = torch.arange(batch.tokens.shape[1]) < batch.token_lengths[:, None]
    assert torch.equal(alignment.predicted > 0, is_token)
    assert not alignment.durations[~is_token].any()


@pytest.mark.usefixtures("speaker")
def test_a_request_is_spoken_the_same_alone_or_anywhere_among_other_voices(model):
    def spoken(requests, implementation=None):
        method = (implementation or type(model)).speak_requests
        speeches = method(model.eval(), requests, draws_of(requests, torch.device("cpu")), SpeakOptions(steps=2))
        return [heard(model, speech) for speech in speeches]

    first, second = (prompt_of(model, clip) if model.takes_prompts() else None for clip in CLIPS[:2])
    requests = [
        Request(TEXTS[0], first, language=1, speaker=1, seed=3),
        Request(TEXTS[1], None, language=2),
        Request(TEXTS[0], second, seed=4, token_languages=(0, 2, 2, 0, 0)),
        Request(TEXTS[0][:3], first, language=1, speaker=1, seed=5),
    ]
    alone = [spoken([request])[0] for request in requests]
    assert all(len(speech) and speech.isfinite().all() for speech in alone)
    # The rounding of a pitch adds up over a waveform's samples.
    tolerances = {"rtol": 1e-3, "atol": 1e-3 if alone[0].ndim == 2 else 1e-2}
    assert_close(spoken(requests[::-1])[::-1], alone, **tolerances)
    # A family that writes only `speak` is called once for each voice.
    by_voice = spoken([requests[index] for index in (0, 1, 3)], Synthesizes)
    assert_close(by_voice, [alone[index] for index in (0, 1, 3)], **tolerances)
    if first:
        assert not torch.equal(alone[0], spoken([dataclasses.replace(requests[0], prompt=second)])[0])


@pytest.mark.parametrize(("family", "overrides"), CASES)
def test_an_exported_model_speaks_the_same(family, overrides, tmp_path):
    model = tiny_model(recipe_of(family), overrides)
    # So that its buffers are not those of a new model.
    for phase in model.phases(100):
        for output in outputs(model, batch_of(model), phase).values():
            if output.sums:
                model.advance(output.sums)
    tokenizer = Tokenizer.train(TextConfig(), {"a": 1}, [])
    write_bundle(tmp_path, model, load_recipe(recipe_of(family), overrides), tokenizer)
    exported = open_model(tmp_path).model()
    assert_close(exported.state_dict(), model.state_dict(), rtol=0, atol=0)
    assert_close(speak(exported, TEXTS, [0, 1]), speak(model, TEXTS, [0, 1]), rtol=0, atol=0)


def test_each_speaker_has_a_voice_of_their_own(model):
    if not model.numbers_speakers:
        pytest.skip("it does not number its speakers")
    assert not torch.equal(speak(model, TEXTS, [0, 1])[0], speak(model, TEXTS, [0, 1], speaker=1)[0])


@pytest.mark.usefixtures("speaker")
def test_a_higher_speed_is_shorter_and_no_temperature_leaves_its_length_to_no_seed(model):
    assert len(speak(model, TEXTS, [0, 1], speed=2)[0]) < len(speak(model, TEXTS, [0, 1])[0])
    assert len({len(speak(model, TEXTS, [0, 1], seed=seed, temperature=0)[0]) for seed in range(3)}) == 1


def test_no_pass_changes_its_batch_weights_or_handover_in_place(model):
    """A tensor's version counts its changes. Autograd refuses one that has changed since a pass used it."""
    batch = batch_of(model)
    for phase in model.phases(100):
        step, handover = Step(phase.first_update, phase, batch.draws(0)), {}
        for part in phase.parts:
            given = [
                *model.parameters(),
                *model.buffers(),
                *handover.values(),
                *filter(torch.is_tensor, vars(batch).values()),
            ]
            versions = [tensor._version for tensor in given]
            output = model.losses(part, batch, step, handover)
            sum(loss.per_clip.sum() for loss in output.losses.values()).backward()
            assert [tensor._version for tensor in given] == versions
            handover = handover | {name: value.detach() for name, value in output.handover.items()}
