"""The DeepSpeed configuration: the user's plain JSON, completed from the recipe."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from tts_ds import config
from tts_ds.config.schema import OptimizerConfig, Recipe
from tts_ds.distributed.world import World
from tts_ds.errors import UserError, suggest
from tts_ds.train.engine import file_keys
from tts_ds.train.engine.internals import import_deepspeed
from tts_ds.utils import documents
from tts_ds.utils.files import shipped_folder, user_path

_SET_BY_RECIPE = {
    "train_batch_size": "data.batch_seconds",
    "train_micro_batch_size_per_gpu": "train.micro_batch_seconds",
    "gradient_accumulation_steps": "train.micro_batch_seconds",
}
_NOT_PASSED_ON = ("optimizer", *_SET_BY_RECIPE)
# These sizes are in elements. DeepSpeed's own default is 5e8: 2 GB a bucket, however small the model.
_SMALLEST_BUCKET, _LARGEST_BUCKET = 2_000_000, 25_000_000
# A bucket travels while the next one fills, so only the last of these is waited for.
_BUCKETS_A_PASS = 8


@dataclass(frozen=True)
class Buckets:
    """The sizes of DeepSpeed's buffers for communication, in elements."""

    reduce: int  # gradients that are summed over the ranks at once
    gather: int  # weights that are stepped and sent round at once
    prefetch: int  # at stage 3: weights that are fetched ahead of their use
    live: int  # at stage 3: weights that stay whole for a later use


_BUCKET_KEYS = {
    "reduce": "reduce_bucket_size",
    "gather": "allgather_bucket_size",
    "prefetch": "stage3_prefetch_bucket_size",
    "live": "stage3_max_live_parameters",
}


class DeepSpeedConfig:
    """A DeepSpeed JSON file, checked and with the settings that the trainer needs to know."""

    def __init__(self, name: str) -> None:
        """Read a shipped configuration such as zero1, or a JSON file."""
        self.name = name
        flat = file_keys.in_one_spelling(_read(name), name)
        # Files give 1 as a placeholder, since DeepSpeed insists on a batch size.
        self.ignored = {key: ours for key, ours in _SET_BY_RECIPE.items() if flat.get(key, 1) != 1}
        self._services = [service for service in ("wandb", "comet") if flat.get(f"{service}.enabled")]
        # For each recipe key that the file sets: the file's own key, and its value.
        self.recipe_keys = {ours: (key, value) for key, ours, value in file_keys.recipe_keys(flat, name)}
        self.precisions = file_keys.precisions(flat, name)
        kept = {key: value for key, value in flat.items() if key.partition(".")[0] not in _NOT_PASSED_ON}
        self._values = config.nested(kept)
        self.stage = flat.get("zero_optimization.stage", 0)
        if self.stage not in (0, 1, 2, 3):
            raise UserError(f"zero_optimization.stage is {self.stage!r} in {name}. Set it to 0, 1, 2 or 3.")
        if "nvme" in flat.values():
            raise UserError(f"{name} offloads to NVMe, which checkpoints cannot read. Set its device to cpu.")
        self.offloads_optimizer = self.stage > 0 and flat.get("zero_optimization.offload_optimizer.device") == "cpu"
        self.offloads_weights = self.stage == 3 and flat.get("zero_optimization.offload_param.device") == "cpu"
        self._accumulates_in_fp32 = flat.get("data_types.grad_accum_dtype") == "fp32"
        self.reduces_in_fp32 = flat.get("communication_data_type", "fp32") == "fp32"
        self._buckets = {}
        for field, key in _BUCKET_KEYS.items():
            if (value := flat.get(f"zero_optimization.{key}")) is not None:
                if not (isinstance(value, int | float) and 0 <= value < float("inf")):
                    raise UserError(f"zero_optimization.{key} is {value!r} in {name}. Give a number, or leave it out.")
                self._buckets[field] = int(value)

    def check_keys(self, world: World) -> None:
        """Refuse a user's DeepSpeed file that has a key which DeepSpeed does not know."""
        if self.name not in _shipped():
            completed = self.complete(precision=self.precisions[0], clip_norm=0.0, parameters=1, on_gpu=False)
            file_keys.refuse_unknown(import_deepspeed(world), completed, self.name)

    def check_first_use(self) -> None:
        """Refuse a DeepSpeed file that sets batch sizes, which would have no effect.

        Call it at a run's first use of it.
        """
        if self.ignored:
            keys, ours = ", ".join(self.ignored), " and ".join(dict.fromkeys(self.ignored.values()))
            raise UserError(
                f"{keys} in {self.name} would have no effect, as a batch is measured in seconds of audio. "
                f'Write "auto" there, and set the recipe\'s {ours} instead.'
            )

    def check_inherited(self, recipe: Recipe) -> None:
        """Refuse a DeepSpeed file inherited from another run that would log to an account the user never named."""
        if self._services and "train.deepspeed" not in {*recipe.given.written, *recipe.given.typed}:
            raise UserError(
                f"The parent's {self.name} turns on DeepSpeed's logging to {self._services[0]}. "
                f"Add train.deepspeed={self.name} if that account is yours, or name another file."
            )

    def fp16_refusal(self) -> str:
        """Return what to tell a user whose hardware lacks fp16, naming the setting that asked for it."""
        if self.precisions == ("fp16",):
            return f'fp16.enabled is true in {self.name}, and this hardware lacks fp16. Set it to "auto".'
        return "train.precision is fp16, which this hardware lacks. Set it to auto."

    def applied_to(self, recipe: Recipe, is_resumed: bool, automatic_precision: str) -> Recipe:
        """Return the recipe with the optimizer's settings and the precision that the DeepSpeed file gives.

        The file overrules a shipped recipe. It may not contradict the user's own keys, or those of a stored run.
        """
        if is_resumed and recipe.train.precision == "auto" and automatic_precision not in self.precisions:
            raise UserError(
                f"{self.name} asks for {self.precisions[0]}, and the run trains in {automatic_precision}. "
                f"Remove bf16.enabled and fp16.enabled from the file, or add train.precision={self.precisions[0]}."
            )
        if recipe.train.precision not in ("auto", *self.precisions):
            raise UserError(
                f"train.precision is {recipe.train.precision}, and bf16.enabled and fp16.enabled in {self.name} "
                f"ask for {' or '.join(self.precisions)}. Make them agree, or leave one of them at auto."
            )
        values = {ours.removeprefix("optimizer."): value for ours, (_, value) in self.recipe_keys.items()}
        try:
            optimizer = config.parse(OptimizerConfig, vars(recipe.optimizer) | values, "optimizer")
        except UserError as error:
            raise UserError(f"As {self.name} sets it, {error}") from error
        for field in values:
            ours, before = f"optimizer.{field}", getattr(recipe.optimizer, field)
            is_fixed = is_resumed or ours in recipe.given.written or ours in recipe.given.typed
            if is_fixed and before != getattr(optimizer, field):
                raise UserError(
                    f"{self.recipe_keys[ours][0]} in {self.name} gives {values[field]}, and the run's {ours} is "
                    f"{before}. Remove it from the file to keep {before}, or add {ours}={values[field]}."
                )
        precision: Any = self.precisions[0] if len(self.precisions) == 1 else recipe.train.precision
        return replace(recipe, optimizer=optimizer, train=replace(recipe.train, precision=precision))

    def overrides(self) -> list[str]:
        """Return the recipe keys that the DeepSpeed file sets, as KEY=VALUE."""
        keys = {ours: value for ours, (_, value) in self.recipe_keys.items()}
        keys |= {"train.precision": self.precisions[0]} if len(self.precisions) == 1 else {}
        return [f"{key}={value}" for key, value in keys.items()]

    def buckets(self, parameters: int) -> Buckets:
        """Return the DeepSpeed file's bucket sizes, with any unset ones fitted to this number of parameters."""
        bucket = min(max(parameters // _BUCKETS_A_PASS, min(parameters, _SMALLEST_BUCKET)), _LARGEST_BUCKET)
        bucket += -bucket % 1024
        sized = {"reduce": bucket, "gather": 2 * _LARGEST_BUCKET, "prefetch": bucket, "live": 2 * _LARGEST_BUCKET}
        return Buckets(**sized | self._buckets)

    def overlaps(self, on_gpu: bool) -> bool:
        """Return whether gradients are reduced during the backward pass, on a second CUDA stream."""
        # DeepSpeed refuses to overlap unmanaged accumulation below stage 2, and a CPU has no second stream.
        return self.stage >= 2 and on_gpu and self._values["zero_optimization"].get("overlap_comm", True)

    def takes_bf16_optimizer(self, precision: str) -> bool:
        """Return whether DeepSpeed will choose its `BF16_Optimizer` for this configuration."""
        return self.stage == 1 and precision == "bf16" and self._accumulates_in_fp32 and not self.offloads_optimizer

    def reduces_in_place(self, precision: str) -> bool:
        """Return whether `gradients.ReduceScatter` can replace DeepSpeed's own reduction of the gradients."""
        return self.takes_bf16_optimizer(precision) and self.reduces_in_fp32

    def complete(self, *, precision: str, clip_norm: float, parameters: int, on_gpu: bool) -> dict[str, Any]:
        """Return DeepSpeed's configuration: our defaults, then the file's values, then what the trainer requires."""
        buckets = self.buckets(parameters)
        sizes = {key: getattr(buckets, field) for field, key in _BUCKET_KEYS.items()}
        defaults = {
            # Left at 1e9, stage 3 keeps a smaller model whole from the forward pass to the backward.
            "zero_optimization": {**sizes, "stage3_max_reuse_distance": buckets.live},
            # In half precision, the rounding of a sum over the ranks would grow with their number.
            "communication_data_type": "fp32",
            # DeepSpeed's CPU optimizer needs a compiler, and torch's fused AdamW does the same on the host.
            "zero_force_ds_cpu_optimizer": False,
            # This timer waits for the device twice a micro-batch.
            "timers": {"throughput": {"enabled": False}},
        }
        required: dict[str, Any] = {
            # The trainer makes as many micro-batches as an update needs, and weights them itself.
            "managed_gradient_accumulation": False,
            "train_micro_batch_size_per_gpu": 1,
            "gradient_accumulation_steps": 1,
            "gradient_clipping": clip_norm,
            "bf16": {"enabled": precision == "bf16", "immediate_grad_update": False},
            "fp16": {"enabled": precision == "fp16"},
            "zero_optimization": {"overlap_comm": self.overlaps(on_gpu), "parameter_alignment": True},
        }
        return config.merge(config.merge(defaults, self._values), required)


def _shipped() -> dict[str, Path]:
    return {path.stem: path for path in shipped_folder("ds_configs").glob("*.json")}


def _read(name: str) -> dict[str, Any]:
    shipped = _shipped()
    path = shipped.get(name, user_path(name))
    if not path.is_file():
        raise UserError(f"train.deepspeed is {name!r}, neither a file nor a shipped name. {suggest(name, shipped)}")
    try:
        values = documents.read_json(path)
    except (OSError, ValueError) as error:
        raise UserError(f"{path} cannot be read as JSON ({error}). Fix it, or use train.deepspeed=zero1.") from error
    if not isinstance(values, dict):
        raise UserError(f'{path} is not a DeepSpeed configuration. One looks like {{"zero_optimization": {{...}}}}.')
    return values
