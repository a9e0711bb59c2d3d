"""The yardstick: one process, plain PyTorch, each update as one batch. And how a run is compared with it."""

from dataclasses import dataclass, field

import pytest
import torch

from tts_ds.audio.mel import MelSettings, MelSpectrogram
from tts_ds.batch import Batch
from tts_ds.config import parse
from tts_ds.contract import GENERATOR, ModelSetup, Step, collator, inputs_of
from tts_ds.data.loading.decode import ClipReader
from tts_ds.data.loading.features import FeatureChoice
from tts_ds.data.loading.fetch import SpanReader
from tts_ds.data.sampling.sampler import GlobalSampler
from tts_ds.data.sampling.sources import open_sources
from tts_ds.models import build_model, parse_model
from tts_ds.runs.checkpoint import Checkpoint, persistent_buffers
from tts_ds.text.tokenizer import Tokenizer
from tts_ds.train import schedule
from tts_ds.train.engine.muon import hidden_matrices

TOLERANCE = 1e-4


@dataclass
class PlainRun:
    losses: list = field(default_factory=list)
    # For each update: for each part, the unclipped gradients by name.
    gradients: list = field(default_factory=list)
    weights: dict = field(default_factory=dict)
    ema: dict = field(default_factory=dict)
    buffers: dict = field(default_factory=dict)


def plain_run(recipe):
    sources = open_sources(recipe.data)
    index = sources[0].index
    plan = GlobalSampler(sources, recipe.data, recipe.train.seed)
    tokenizer = Tokenizer.train(recipe.text, index.summary.symbols, index.sample_texts())
    mel, (family, settings) = MelSettings.of(recipe.audio, index.summary.sample_rate), parse_model(recipe.model)
    inputs = inputs_of(family)
    features = FeatureChoice.of(sources, recipe.data, inputs, {})
    setup = family.completed_setup(
        settings, ModelSetup(tokenizer.size, mel, index.summary.speakers, features=features.kinds)
    )
    model = build_model(recipe.model, setup, recipe.train.seed)
    run = PlainRun(weights=dict(model.named_parameters()), buffers=persistent_buffers(model))
    run.ema = {name: value.detach().clone() for name, value in run.weights.items()}
    reader = ClipReader(
        SpanReader(sources, recipe.data, features.indexes), tokenizer, mel.sample_rate, inputs, features
    )
    phases = model.phases(recipe.train.updates)
    ends = [phase.first_update for phase in phases[1:]] + [recipe.train.updates + 1]
    for phase, end in zip(phases, ends, strict=True):
        parts = {part: _trained(model, part, phase) for part in phase.parts}
        optimizers = {part: _optimizers(model, parameters, recipe.optimizer) for part, parameters in parts.items()}
        for done, update in enumerate(range(phase.first_update, end), start=1):
            clips = (reader.read_with_references if phase.uses_references else reader.read)(plan.update(update))
            batch = collator(setup, inputs, torch.device("cpu"))(clips)
            sums = _backward(model, parts, batch, Step(update, phase, batch.draws(recipe.train.seed, update)), run)
            rate = schedule.learning_rate(recipe.optimizer, done, end - phase.first_update)
            for part, own in optimizers.items():
                torch.nn.utils.clip_grad_norm_(parts[part].values(), recipe.optimizer.clip_norm)
                for optimizer in own:
                    for group in optimizer.param_groups:
                        group["lr"] = rate * phase.learning_rate_factor
                    optimizer.step()
            with torch.no_grad():
                model.advance(sums)
                for name, value in run.weights.items():
                    trained = any(name in parameters for parameters in parts.values())
                    run.ema[name].lerp_(value, 1 - schedule.ema_decay(recipe.train.ema_decay, done) * trained)
    return run


def plain_loss(checkpoint):
    """The loss of the update after a checkpoint, for the flow family."""
    recipe, update, setup = checkpoint.recipe, checkpoint.update + 1, parse(ModelSetup, checkpoint.setup)
    model, sources = build_model(recipe.model | {"family": "flow"}, setup), open_sources(recipe.data)
    checkpoint.load_into(model, ema=False)
    reader = ClipReader(SpanReader(sources, recipe.data), Tokenizer.of(checkpoint), setup.mel.sample_rate)
    clips = reader.read_whole(GlobalSampler(sources, recipe.data, recipe.train.seed).update(update))
    batch, (phase,) = Batch(clips, MelSpectrogram(setup.mel), torch.device("cpu")), model.phases(update)
    run = PlainRun()
    step = Step(update, phase, batch.draws(recipe.train.seed, update))
    _backward(model, {GENERATOR: _trained(model, GENERATOR, phase)}, batch, step, run)
    return run.losses[0]


def _trained(model, part, phase):
    children = [child for child in model.parts()[part] if child not in phase.frozen]
    return {name: value for name, value in model.named_parameters() if name.split(".")[0] in children}


def _optional(model):
    return {weight for module in model.optional_modules() for weight in module.parameters()}


def _optimizers(model, parameters, settings):
    names = hidden_matrices(model, list(parameters)) if settings.name == "muon" else {}
    rest = [p for name, p in parameters.items() if name not in names]
    decays = {p for p in rest if p.ndim > 1} - _optional(model)
    groups = [{"params": [p], "weight_decay": settings.weight_decay if p in decays else 0} for p in rest]
    adamw = torch.optim.AdamW(groups, betas=(settings.beta1, settings.beta2), eps=settings.epsilon)
    return [adamw, PlainMuon([parameters[name] for name in names], settings)] if names else [adamw]


class PlainMuon(torch.optim.Optimizer):
    """torch's own rounds to bf16, which hides differences of a percent. test_muon.py compares the two."""

    def __init__(self, matrices, settings):
        super().__init__(matrices, {"lr": settings.learning_rate})
        self.settings = settings

    @torch.no_grad()
    def step(self):
        (group,), beta = self.param_groups, self.settings.momentum
        for weight in group["params"]:
            momentum = self.state[weight]["m"] = beta * self.state[weight].get("m", 0) + weight.grad
            x = (weight.grad + beta * momentum).flatten(1)
            x = x / max(x.norm(), 1e-7 / (1 - beta))
            for _ in range(5):
                gram = x @ x.T
                x = 3.4445 * x + (-4.7750 * gram + 2.0315 * gram @ gram) @ x
            weight -= group["lr"] * (
                self.settings.weight_decay * weight + 0.2 * max(x.shape) ** 0.5 * x.view_as(weight)
            )


def _backward(model, parts, batch, step, run):
    units, handover, sums, losses = model.units(batch, step), {}, {}, []
    run.gradients.append({})
    for part, parameters in parts.items():
        output = model.losses(part, batch, step, handover)
        handover = handover | {name: tensor.detach() for name, tensor in output.handover.items()}
        sums |= output.sums
        losses.append(sum(loss.weight * loss.per_clip.sum() / units[loss.unit] for loss in output.losses.values()))
        gradients = torch.autograd.grad(losses[-1], list(parameters.values()), allow_unused=True)
        for value, gradient in zip(parameters.values(), gradients, strict=True):
            value.grad = None if gradient is None else gradient.clone()
            if gradient is None and value in _optional(model):
                # Adam's moments go on fading, as they do in ZeRO's flat buffers.
                value.grad = torch.zeros_like(value)
        run.gradients[-1][part] = {name: g for name, g in zip(parameters, gradients, strict=True) if g is not None}
    run.losses.append(losses[0].item())
    return sums


def relative_error(found, wanted):
    found, wanted = (torch.cat([each[name].detach().flatten() for name in wanted]) for each in (found, wanted))
    return float((found - wanted).norm() / wanted.norm())


def assert_same_as_plain(outcome, plain):
    """The run must have saved at every update: its gradients are read back from Adam's first moments."""
    assert [line["update"] for line in outcome.metrics] == list(range(1, len(plain.losses) + 1))
    assert [line["loss"] for line in outcome.metrics] == pytest.approx(plain.losses, rel=TOLERANCE)
    before = None
    for line, wanted in zip(outcome.metrics, plain.gradients, strict=True):
        after = Checkpoint(outcome.folder.checkpoint(line["update"]))
        before = before if before and before.state["phase"] == after.state["phase"] else None
        for place, (part, gradients) in enumerate(wanted.items()):
            norm = line[f"{part}_grad_norm" if place else "grad_norm"]
            assert norm == pytest.approx(float(torch.nn.utils.get_total_norm(gradients.values())), rel=TOLERANCE)
            assert relative_error(_unclipped_gradients(before, after, gradients, norm), gradients) < TOLERANCE
        before = after
    for kind, wanted in (("weights", plain.weights), ("ema", plain.ema)):
        assert relative_error({name: after.read(kind, name) for name in wanted}, wanted) < TOLERANCE


def _unclipped_gradients(before, after, names, norm):
    settings = after.recipe.optimizer
    scale = max(1, norm / settings.clip_norm) / (1 - settings.beta1)
    return {
        name: (after.read("exp_avg", name) - (settings.beta1 * before.read("exp_avg", name) if before else 0)) * scale
        for name in names
    }
