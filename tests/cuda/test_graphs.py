"""Recording a stack, replaying it on other batches, and going on without graphs where that would be wrong."""

import logging

import pytest
import torch
from torch import nn

from tests.harness.plain_loop import relative_error
from tests.harness.ranks import GPU_TESTS_ON_CPU
from tts_ds.distributed.world import World
from tts_ds.nn.attention import AttentionContext, SelfAttention
from tts_ds.nn.packing import Packing
from tts_ds.nn.stacks import stack
from tts_ds.train.engine import graphs as graphs_module
from tts_ds.train.engine.graphs import WATCHED_UPDATES, Graphs

pytestmark = [pytest.mark.gpu, pytest.mark.skipif(GPU_TESTS_ON_CPU, reason="a CPU has no graphs")]
CUDA, WIDTH = torch.device("cuda", 0), 16
USUAL = [9, 14, 5]


class Model(nn.Module):
    def __init__(self, fault):
        super().__init__()
        self.fault, self.calls = fault, 0
        self.attention = SelfAttention(WIDTH, 2)

    @stack("gain")
    def forward(self, packing, x, gain):
        rows = packing.rows
        x = self.attention(x * packing.spread(gain), AttentionContext(packing, x, 2))
        self.calls += 1
        if self.fault == "mixes clips":
            return x / rows
        if self.fault == "keeps state":
            return x * self.calls
        if self.fault == "waits":
            return x * float(x.abs().max() > 0)
        if self.fault == "reads lengths":
            return x * len(packing.lengths.numpy())
        return x


class Sums:
    """The part of the reducer that graphs use."""

    def __init__(self, model):
        self.sums = {weight: torch.zeros_like(weight, dtype=torch.float32) for weight in model.parameters()}
        self.is_shared = False

    def share_sums(self):
        self.is_shared = True


def gradients(model, sums, graphs, lengths, calls=1, scale=1.0):
    """Return the output and all the gradients of one pass, which goes through `graphs` if there are any."""
    generator = torch.Generator().manual_seed(sum(lengths))
    x, gain, given = (
        torch.randn(rows, WIDTH, generator=generator).to(CUDA, torch.bfloat16)
        for rows in (sum(lengths), len(lengths), sum(lengths))
    )
    x, gain, packing = (x * scale).requires_grad_(), gain.requires_grad_(), Packing(torch.tensor(lengths), CUDA)
    model.zero_grad()
    for total in sums.sums.values():
        total.zero_()
    with graphs.forward_pass() if graphs else torch.enable_grad():
        output = x
        for _ in range(calls):
            output = model(packing, output, gain)
    output.backward(given * scale)
    of_weights = {
        name: sums.sums[weight] if weight.grad is None else sums.sums[weight] + weight.grad
        for name, weight in model.named_parameters()
    }
    found = {"output": output.detach(), "x": x.grad, "gain": gain.grad, **of_weights}
    return {name: values.float().cpu() for name, values in found.items()}


def recorded(fault=None, first_scale=1.0):
    torch.manual_seed(0)
    model = Model(fault).to(CUDA, torch.bfloat16)
    sums = Sums(model)
    graphs = Graphs(World(0, 1, CUDA, "gloo", torch.distributed.HashStore()), model, sums)
    for update in range(WATCHED_UPDATES):
        gradients(model, sums, graphs, USUAL, scale=1.0 if update else first_scale)
        graphs.end_update()
    return model, sums, graphs


@pytest.fixture(scope="module")
def sound():
    return recorded()


@pytest.mark.parametrize("lengths", [USUAL, [1], [30, 8], [2, 3, 1, 4, 2, 6, 1, 2, 5]])
def test_a_replay_gives_the_plain_pass_on_other_batches(sound, lengths):
    model, sums, graphs = sound
    calls = model.calls
    replayed = gradients(model, sums, graphs, lengths)
    assert sums.is_shared and model.calls == calls
    assert relative_error(replayed, gradients(model, sums, None, lengths)) < 0.01


@pytest.mark.parametrize(("lengths", "calls", "misses"), [([200, 3], 1, 1), (USUAL, 2, 0)])
def test_a_pass_that_is_too_large_or_a_second_call_runs_plainly(sound, lengths, calls, misses):
    model, sums, graphs = sound
    before = model.calls, graphs.misses
    found = gradients(model, sums, graphs, lengths, calls)
    assert (model.calls, graphs.misses) == (before[0] + 1, before[1] + misses)
    assert relative_error(found, gradients(model, sums, None, lengths, calls)) < 0.01


def test_a_pass_that_is_not_finite_spoils_no_later_one(sound):
    model, sums, graphs = sound
    assert not gradients(model, sums, graphs, USUAL, scale=torch.inf)["output"].isfinite().any()
    assert all(values.isfinite().all() for values in gradients(model, sums, graphs, [7]).values())


@pytest.mark.parametrize(
    ("fault", "reason"),
    [
        ("mixes clips", "differs from the plain"),
        ("keeps state", "differs from the plain"),
        ("waits", "wait for the GPU"),
        ("reads lengths", "numpy"),
    ],
)
def test_a_stack_that_breaks_a_rule_runs_without_graphs_and_says_why(fault, reason, capsys, caplog):
    with caplog.at_level(logging.INFO, "tts_ds"):
        model, sums, graphs = recorded(fault)
    assert reason in capsys.readouterr().err + caplog.text
    calls = model.calls
    gradients(model, sums, graphs, USUAL)
    assert not sums.is_shared and model.calls == calls + 1


def test_a_watched_pass_that_is_not_finite_does_not_turn_graphs_off():
    _, sums, _ = recorded(first_scale=torch.inf)
    assert sums.is_shared


def test_graphs_that_might_not_fit_are_not_recorded(monkeypatch, capsys, caplog):
    monkeypatch.setattr(graphs_module, "_USABLE_MEMORY", 0)
    with caplog.at_level(logging.INFO, "tts_ds"):
        _, sums, _ = recorded()
    assert not sums.is_shared and "could need" in capsys.readouterr().err + caplog.text
