"""The DeepSpeed configuration: the user's plain JSON, completed from the recipe."""

import json
from pathlib import Path
from typing import Any

from tts_ds import config
from tts_ds.errors import UserError, suggest
from tts_ds.storage import user_path

_PACKAGE = Path(__file__).parents[1]
# A wheel holds the folder inside the package, and a source tree beside it.
_FOLDER = _PACKAGE / "ds_configs" if (_PACKAGE / "ds_configs").is_dir() else _PACKAGE.parent / "ds_configs"

_SET_BY_RECIPE = {
    "train_batch_size": "data.batch_seconds",
    "train_micro_batch_size_per_gpu": "train.micro_batch_seconds",
    "gradient_accumulation_steps": "train.micro_batch_seconds",
    "gradient_clipping": "optimizer.clip_norm",
    "optimizer": "optimizer.*",
    "scheduler": "optimizer.schedule",
    "fp16.enabled": "train.precision",
    "bf16.enabled": "train.precision",
}
# DeepSpeed's own default is 5e8 elements: 2 GB a bucket, however small the model.
_LARGEST_BUCKET = 50_000_000


class DeepSpeedConfig:
    def __init__(self, name: str) -> None:
        """`name` is a shipped name or a JSON file."""
        self.name = name
        flat = {key: value for key, value in config.flatten(_read(name)).items() if value != "auto"}
        self.ignored = {ours: key for ours, key in _SET_BY_RECIPE.items() if any(_under(ours, key) for key in flat)}
        kept = {key: value for key, value in flat.items() if not any(_under(ours, key) for ours in _SET_BY_RECIPE)}
        self._values = config.nested(kept)
        self.stage = flat.get("zero_optimization.stage", 0)
        if self.stage not in (0, 1, 2, 3):
            raise UserError(f"zero_optimization.stage is {self.stage!r} in {name}. Set it to 0, 1, 2 or 3.")
        if "nvme" in flat.values():
            raise UserError(f"{name} offloads to NVMe, which checkpoints cannot read. Set its device to cpu.")

    def complete(self, *, precision: str, clip_norm: float, parameters: int, on_gpu: bool) -> dict[str, Any]:
        bucket = min(parameters, _LARGEST_BUCKET)
        bucket += -bucket % 1024
        buckets = ["reduce_bucket_size", "allgather_bucket_size"] + ["stage3_prefetch_bucket_size"] * (self.stage == 3)
        defaults = {"zero_optimization": dict.fromkeys(buckets, bucket), "zero_force_ds_cpu_optimizer": False}
        required: dict[str, Any] = {
            # The trainer makes as many passes as an update needs, and weights them itself.
            "managed_gradient_accumulation": False,
            "train_micro_batch_size_per_gpu": 1,
            "gradient_accumulation_steps": 1,
            "gradient_clipping": clip_norm,
            "bf16": {"enabled": precision == "bf16"},
            "fp16": {"enabled": precision == "fp16"},
        }
        if self.stage < 2 or not on_gpu:
            # DeepSpeed refuses to overlap unmanaged accumulation below stage 2, and a CPU has no second stream.
            required["zero_optimization"] = {"overlap_comm": False}
        return config.merge(config.merge(defaults, self._values), required)


def _under(section: str, key: str) -> bool:
    return key == section or key.startswith(f"{section}.")


def _read(name: str) -> dict[str, Any]:
    shipped = {path.stem: path for path in _FOLDER.glob("*.json")}
    path = shipped.get(name, user_path(name))
    if not path.is_file():
        raise UserError(f"train.deepspeed is {name!r}, neither a file nor a shipped name. {suggest(name, shipped)}")
    try:
        values = json.loads(path.read_bytes())
    except (OSError, ValueError) as error:
        raise UserError(f"{path} cannot be read as JSON ({error}). Mend it, or use train.deepspeed=zero2.") from error
    if not isinstance(values, dict):
        raise UserError(f'{path} is not a DeepSpeed configuration. One looks like {{"zero_optimization": {{...}}}}.')
    return values
