"""The monitor as a library, in a loop that is not ours."""

import io
import json
import os
import random
import re
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import torch

from tests.monitor import loop
from tests.monitor.loop import examples_of, loss_of, new_model, train
from tts_ds.monitor import Example, MonitorError, TextMonitor, text_gap
from tts_ds.monitor.causes import LOOP_ADVICE

VALIDATION, TRAINING = examples_of(16, 0), examples_of(200, 1)
STEPS = range(1, 401)


def watch(model, validation=VALIDATION, **keys):
    return TextMonitor(validation, loss_of(model), warmup_steps=10, total_steps=10_000, embedding=model.text, **keys)


def test_true_transcripts_are_learning_and_the_loop_is_unchanged():
    model = new_model()
    losses, probes = train(model, TRAINING, STEPS[:120], watch(model, train_examples=TRAINING))
    assert [(probe.update, probe.verdict.state) for probe in probes] == [(50, "learning"), (100, "learning")]
    assert probes[-1].metrics["monitor/gap.value"] == text_gap(VALIDATION, loss_of(trained(100))).value
    assert probes[-1].metrics["monitor/embedding.gradient"] > 0
    plain = new_model()
    assert losses == train(plain, TRAINING, STEPS[:120])[0]
    torch.testing.assert_close(model.state_dict(), plain.state_dict(), rtol=0, atol=0)


def trained(steps):
    train(model := new_model(), TRAINING, STEPS[:steps])
    return model


def test_a_tiny_shuffled_corpus_with_two_validation_clips_is_decided_during_a_long_warm_up():
    model, training = new_model(), examples_of(48, 1, shuffled=True)
    monitor = TextMonitor(examples_of(2, 0, shuffled=True), loss_of(model), 300, train_examples=training)
    verdict = train(model, training, range(1, 501), monitor)[1][-1].verdict
    assert (verdict.state, verdict.cause, verdict.since) == ("not_learning", "transcripts_mismatch", 500)


@pytest.mark.parametrize(
    ("cause", "keys"), [("text_not_connected", {"text_gain": 0.0}), ("text_always_dropped", {"text_gain": 1e-3})]
)
def test_a_broken_model_is_told_its_fault(cause, keys):
    model = new_model(**keys)
    model.text.register_forward_hook(lambda module, _, text: text * (not module.training))
    assert train(model, TRAINING, STEPS[:300], watch(model))[1][-1].verdict.cause == cause


@pytest.mark.parametrize("is_transposed", [False, True])
@pytest.mark.parametrize("leaks", [False, True])
def test_a_leak_is_found_in_either_layout(leaks, is_transposed):
    def infill_fn(example, seed):
        mel = example.mel.T if is_transposed else example.mel
        is_hidden = torch.arange(len(mel)) >= 20
        seen = (mel if leaks else mel * ~is_hidden[:, None]).cumsum(0)
        return seen.T if is_transposed else seen, is_hidden

    examples = [replace(each, mel=each.mel.T) for each in VALIDATION] if is_transposed else VALIDATION
    monitor = TextMonitor(examples, size_of, infill_fn=infill_fn, patience=1)
    assert [monitor.step(step).verdict.cause == "target_leak" for step in (50, 100)] == [False, leaks]


def size_of(examples, noise, seed):
    return torch.stack(
        [torch.as_tensor(each.mel if each.codes is None else each.codes).abs().sum() for each in examples]
    )


@pytest.mark.parametrize("faded", [lambda mel: mel - 8, lambda mel: torch.randn_like(mel) * 0.3, lambda mel: mel / 0])
def test_speech_that_fades_is_a_fault_only_once_it_was_good(faded):
    def verdicts(*sounds):
        monitor, found = watch(trained(60), speak_fn=lambda example: sound(example.mel), patience=1), []
        for probe, sound in enumerate(sounds, 1):  # noqa: B007
            found.append(monitor.step(50 * probe).verdict.cause)
        return found

    assert verdicts(torch.clone, faded, faded, torch.clone) == [None, None, "speech_faded", None]
    assert verdicts(faded, faded, faded) == [None] * 3


@pytest.mark.parametrize(
    "changed",
    [
        lambda each: replace(each, tokens=each.tokens.tolist(), mel=each.mel.T[None].numpy() * 10),
        lambda each: replace(each, tokens="".join("абвгдежзик"[token] for token in each.tokens)),
        lambda each: Example(each.tokens.numpy(), codes=50_000 + each.tokens),
        lambda each: Example([7, 8], each.mel, "".join("abcdefghij"[token] for token in each.tokens)),
    ],
)
def test_the_data_is_checked_however_it_is_laid_out(changed):
    validation = [changed(each) for each in VALIDATION]
    validation[0] = replace(validation[0], tokens=validation[0].tokens[::-1])
    monitor = TextMonitor(validation, size_of, train_examples=[changed(each) for each in TRAINING])
    aligner = monitor.step(50).reading.aligner
    assert aligner.gap.clips == 16 + 66
    assert aligner.wins > 0.9


@pytest.mark.parametrize("entry", [TextMonitor, text_gap])
@pytest.mark.parametrize(
    ("loss_fn", "cause"),
    [
        (lambda examples, *_: size_of(examples, *_) * torch.rand(len(examples)), "not repeatable"),
        (lambda examples, *_: size_of(examples, *_).mean(), "one number for the batch"),
        (lambda examples, *_: size_of(examples, *_).mean().item(), "one number for the batch"),
        (lambda examples, *_: size_of(examples, *_)[:, None].expand(-1, 3), r"the shape \(8, 3\)"),
        (lambda examples, *_: {"loss": 1}, "returned a dict"),
        (lambda examples, *_: size_of(examples, *_).mean().expand(len(examples)), "ignores its examples"),
        (lambda examples, *_: torch.arange(len(examples)), "ignores its examples"),
    ],
)
def test_a_loss_that_cannot_be_trusted_is_refused(entry, loss_fn, cause):
    with pytest.raises(MonitorError, match=cause):
        entry(VALIDATION, loss_fn)


@pytest.mark.parametrize(
    ("examples", "keys", "cause"),
    [
        ([], {}, "fewer than two different texts"),
        ([{"tokens": [1]}], {}, "Example 0 is a dict"),
        ([replace(each, tokens=each.tokens[None]) for each in VALIDATION], {}, "not one sequence"),
        (VALIDATION, {"train_examples": iter(TRAINING)}, "give a list"),
        (VALIDATION, {"train_examples": [(1, 2)]}, "is a tuple"),
        (VALIDATION, {"train_examples": [Example([1])]}, "needs its `mel`"),
        (VALIDATION, {"embedding": torch.nn.Linear(1, 1)}, "no torch.nn.Embedding"),
        (VALIDATION, {"total_steps": 0}, "total_steps"),
    ],
)
def test_other_mistakes_are_named(examples, keys, cause):
    with pytest.raises(MonitorError, match=cause):
        TextMonitor(examples, size_of, **keys)


@pytest.mark.parametrize(
    ("fail", "cause"),
    [
        (lambda: 1 / 0, "ZeroDivisionError"),
        (lambda: torch.nan, "not finite"),
        (random.SystemRandom().random, "not repeatable"),
    ],
)
def test_a_probe_that_fails_leaves_no_trace(fail, cause, capsys):
    def loss_fn(examples, noise, seed):
        torch.manual_seed(seed)
        losses = torch.stack([model.train()(example, noise) for example in examples])
        model.eval()
        return losses * factor()

    def state():
        modes = [module.training for module in model.modules()]
        tensors = [each.tolist() for each in (*model.state_dict().values(), torch.get_rng_state())]
        return modes, tensors, random.getstate(), np.random.get_state()[1].tolist(), torch.is_grad_enabled()

    model, factor = trained(5), lambda: 1
    model.text.eval()
    before, monitor = state(), TextMonitor(VALIDATION, loss_fn)
    factor = fail
    assert (monitor.step(50), state()) == (None, before)
    assert cause in capsys.readouterr().err
    factor = lambda: 1  # noqa: E731
    assert monitor.step(100).update == 100


def test_its_state_goes_through_a_file_that_holds_no_code():
    model, file = trained(20), io.BytesIO()
    first, second = (watch(model, train_examples=TRAINING) for _ in range(2))
    first.step(50, lr=1e-3)
    torch.save(first.state_dict(), file)
    second.load_state_dict(torch.load(io.BytesIO(file.getvalue()), weights_only=True))
    assert second.step(100, lr=1e-3) == first.step(100, lr=1e-3)


def test_a_step_may_be_repeated_or_skipped():
    monitor = TextMonitor(VALIDATION, size_of, total_steps=120)
    assert [step for step in (49, 50, 50, 98, 105, 119, 120) if monitor.step(step)] == [50, 105, 120]


def test_its_advice_names_none_of_our_keys_or_commands():
    assert not re.search(r"tts.ds|\b[a-z]+\.[a-z_]+|--", " ".join(LOOP_ADVICE.values()))


def test_it_imports_neither_deepspeed_nor_the_data_code():
    code = "import sys; from tts_ds.monitor import Example, TextMonitor, text_gap; print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert "tts_ds.monitor.verdict" in modules
    assert not {"deepspeed", "webdataset", "wandb", "tts_ds.data", "tts_ds.train"} & set(modules)


@pytest.mark.slow
def test_under_ddp_the_ranks_share_the_work_and_a_failure_on_one(tmp_path):
    command = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--nproc-per-node=2", loop.__file__]
    subprocess.run(command, env=os.environ | {"OUT": str(tmp_path)}, check=True, timeout=180)
    first, second = (json.loads((tmp_path / f"{rank}.json").read_text()) for rank in range(2))
    assert first["probes"] == second["probes"]
    assert [probe[:2] for probe in first["probes"]] == [[50, "learning"], [150, "learning"]]
    assert first["probes"][-1][2]["monitor/gap.value"] == pytest.approx(first["alone"]["monitor/gap.value"])
