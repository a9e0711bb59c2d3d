"""A DeepSpeed engine for one part of a model."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from tts_ds.errors import UserError
from tts_ds.train import zero_layout
from tts_ds.train.job import Job

# Gives a named parameter its values, on the device and in the run's precision.
Place = Callable[[str, nn.Parameter], None]

_SCALER_FIELDS = ("cur_scale", "cur_iter", "last_overflow_iter")


class _Part(nn.Module):
    """Some of a model's children under their own names, with a forward pass that the caller supplies."""

    def __init__(self, model: nn.Module, children: Sequence[str]) -> None:
        super().__init__()
        for name in children:
            self.add_module(name, model.get_submodule(name))

    def forward(self, compute: Callable[[], Tensor]) -> Tensor:
        return compute()


def parameter_groups(parameters: Sequence[nn.Parameter], weight_decay: float, largest: int) -> list[dict[str, Any]]:
    """Matrices and kernels decay; biases and norms do not.

    A step copies a group's gradient and weights whole, so a group ends once it has `largest` elements.
    """
    groups: list[dict[str, Any]] = []
    for decays in (True, False):
        size = largest
        for parameter in (parameter for parameter in parameters if (parameter.ndim > 1) == decays):
            if size >= largest:
                groups.append({"params": [], "weight_decay": weight_decay * decays})
                size = 0
            groups[-1]["params"].append(parameter)
            size += parameter.numel()
    return groups


class PartEngine:
    def __init__(
        self, job: Job, model: nn.Module, children: Sequence[str], saved: Mapping[str, Any], place: Place
    ) -> None:
        """`saved` is an earlier `state()`, or empty."""
        self._pulse = job.world.pulse
        part = _Part(model, children)
        self._parameters = {name: parameter for name, parameter in part.named_parameters() if parameter.requires_grad}
        self._engine = _initialize(job, part, list(self._parameters.values()), place)
        self._steps: int = saved.get("steps", 0)
        self._scaler = zero_layout.loss_scaler(self._engine) if job.precision == "fp16" else None
        if self._scaler:
            # At the lowest scale DeepSpeed would raise a bare exception, where the run should count a skip.
            self._scaler.raise_error_at_min_scale = False
            for field, value in saved.get("loss_scale", {}).items():
                setattr(self._scaler, field, value)
        self.pieces = zero_layout.local_pieces(self._engine, self._parameters, job.world, self._steps)

    def accumulate(self, compute_loss: Callable[[], Tensor]) -> None:
        """One forward and backward pass. DeepSpeed averages the gradients over ranks."""
        self._pulse.tick()
        loss = self._engine(compute_loss) * zero_layout.missing_loss_scale(self._engine)
        self._pulse.tick()
        self._engine.backward(loss, scale_wrt_gas=False)

    def step(self, learning_rate: float) -> Tensor | float | None:
        """Apply the accumulated gradient and return its norm. One that is not finite is dropped, for None."""
        for group in self._engine.basic_optimizer.param_groups:
            group["lr"] = learning_rate
        self._pulse.tick()
        self._engine.step()
        if not self._engine.was_step_applied():
            return None
        self._steps += 1
        return zero_layout.gradient_norm(self._engine)

    @property
    def loss_scale(self) -> float | None:
        return float(self._scaler.cur_scale) if self._scaler else None

    @contextmanager
    def frozen(self) -> Iterator[None]:
        """While another part's loss runs through this one. Otherwise stages 0 and 1 would keep its gradient."""
        for parameter in self._parameters.values():
            parameter.requires_grad_(False)
        try:
            yield
        finally:
            for parameter in self._parameters.values():
                parameter.requires_grad_(True)

    def state(self) -> dict[str, Any]:
        scaler = {field: getattr(self._scaler, field) for field in _SCALER_FIELDS if hasattr(self._scaler, field)}
        return {"steps": self._steps, "loss_scale": scaler}

    def close(self) -> None:
        self._engine.destroy()


def _initialize(job: Job, part: nn.Module, parameters: list[nn.Parameter], place: Place) -> Any:
    deepspeed = zero_layout.import_deepspeed(job.world)
    if job.precision == "fp16" and not deepspeed.get_accelerator().is_fp16_supported():
        raise job.world.announced(UserError("train.precision is fp16, which this hardware lacks. Set it to auto."))
    settings = job.recipe.optimizer
    guarded = job.deepspeed.stage == 0 and job.precision == "fp32"
    elements = sum(parameter.numel() for parameter in parameters)
    completed = job.deepspeed.complete(
        precision=job.precision,
        clip_norm=0.0 if guarded else settings.clip_norm,
        parameters=elements,
        on_gpu=job.world.device.type == "cuda",
    )
    optimizer = (zero_layout.GuardedAdamW if guarded else torch.optim.AdamW)(
        parameter_groups(parameters, settings.weight_decay, job.deepspeed.buckets(elements).gather),
        lr=0.0,
        betas=(settings.beta1, settings.beta2),
        eps=settings.epsilon,
        fused=True,
    )
    if isinstance(optimizer, zero_layout.GuardedAdamW):
        optimizer.clip_norm = settings.clip_norm
    partitioner = zero_layout.Partitioner(deepspeed, completed)
    try:
        for name, parameter in part.named_parameters():
            place(name, parameter)
            if job.deepspeed.stage == 3:
                partitioner.partition(parameter)
        return deepspeed.initialize(model=part, optimizer=optimizer, config=completed)[0]
    except (ValueError, AssertionError, NotImplementedError, deepspeed.DeepSpeedConfigError) as error:
        message = f"DeepSpeed refuses train.deepspeed={job.deepspeed.name}. Mend it, or start from zero2.\n{error}"
        raise job.world.announced(UserError(message)) from error
