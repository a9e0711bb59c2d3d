"""Reads the optimizer, the precision and the clipping from a DeepSpeed file, and finds its misspelt keys."""

import re
from collections.abc import Iterator, Mapping
from types import ModuleType
from typing import Any

from pydantic import ValidationError

from tts_ds import config
from tts_ds.errors import UserError, suggest

_OPTIMIZERS = {"adamw": "adamw", "adam": "adamw", "fusedadam": "adamw", "muon": "muon"}
_PARAMETERS = {"lr": "learning_rate", "eps": "epsilon", "weight_decay": "weight_decay", "momentum": "momentum"}
# They choose among implementations of the same step.
_WITHOUT_EFFECT = ("torch_adam", "fused", "foreach", "fp32_optimizer_states", "legacy_fusion")
_AS_ADAMW_DOES = {"adam_w_mode": True, "bias_correction": True, "amsgrad": False}
# DeepSpeed takes these with or without `stage3_`, and refuses both at once.
_OF_STAGE_3 = (
    "prefetch_bucket_size", "max_live_parameters", "max_reuse_distance", "param_persistence_threshold",
    "model_persistence_threshold", "gather_16bit_weights_on_model_save", "module_granularity_threshold",
    "use_all_reduce_for_fetch_params", "allgather_sequential",
)  # fmt: skip
_OLDER_OFFLOAD = {"cpu_offload": "offload_optimizer.device", "cpu_offload_param": "offload_param.device"}
_ZERO = "zero_optimization"
# JSON has no comments, so people write them as keys.
_COMMENT = re.compile(r"(^|\.)(#|//|_*comments?(?![a-z]))")


def in_one_spelling(values: Mapping[str, Any], name: str) -> dict[str, Any]:
    """Return a DeepSpeed file's dotted keys under the names that we look for, without comments, nulls and "auto"."""
    flat: dict[str, Any] = {}
    for written, given in config.flatten(values).items():
        key, value = _usual_form(written, given)
        if given == "auto" or value is None or _COMMENT.search(key):
            continue
        if flat.setdefault(key, value) != value:
            raise UserError(f"{name} gives {key} in two spellings, with different values. Keep one.")
    return flat


def _usual_form(key: str, value: Any) -> tuple[str, Any]:
    """Return one of DeepSpeed's other spellings as the usual one. A value of None asks for nothing."""
    section, dot, rest = key.partition(".")
    if section == "bfloat16":
        return f"bf16{dot}{rest}", value
    if key == _ZERO and isinstance(value, bool):
        return f"{_ZERO}.stage", int(value)
    if section == _ZERO and rest in _OF_STAGE_3:
        return f"{_ZERO}.stage3_{rest}", value
    if section == _ZERO and rest in _OLDER_OFFLOAD:
        return f"{_ZERO}.{_OLDER_OFFLOAD[rest]}", "cpu" if value else None
    return key, value


def recipe_keys(flat: Mapping[str, Any], name: str) -> Iterator[tuple[str, str, Any]]:
    """Yield (the file's key, the recipe's key, the value) for each optimizer setting. Unusable ones are refused."""
    for key, value in flat.items():
        section, _, rest = key.partition(".")
        parameter = rest.removeprefix("params.")
        if key == "gradient_clipping":
            yield key, "optimizer.clip_norm", value
        elif section == "scheduler":
            raise UserError(
                f"{name} has a scheduler, which could not follow phases, resumes and branches. Remove it, "
                "and set optimizer.schedule and optimizer.warmup_updates."
            )
        elif section != "optimizer" or parameter in _WITHOUT_EFFECT or _AS_ADAMW_DOES.get(parameter, ...) == value:
            continue
        elif rest == "type":
            if str(value).lower() not in _OPTIMIZERS:
                raise UserError(f"{key} is {value!r} in {name}. Set it to AdamW or Muon.")
            yield key, "optimizer.name", _OPTIMIZERS[str(value).lower()]
        elif rest == "params.betas":
            if not (isinstance(value, list) and len(value) == 2):
                raise UserError(f"{key} is {value!r} in {name}. Give two numbers, such as [0.9, 0.999].")
            yield from (
                (key, f"optimizer.beta{number}", beta) for number, beta in enumerate(value, 1) if beta != "auto"
            )
        elif parameter in _PARAMETERS and parameter != rest:
            yield key, f"optimizer.{_PARAMETERS[parameter]}", value
        else:
            known = ["optimizer.type", *(f"optimizer.params.{known_key}" for known_key in (*_PARAMETERS, "betas"))]
            raise UserError(
                f"{key} is {value!r} in {name}, which AdamW and Muon here cannot use. {suggest(key, known)}"
            )


def precisions(flat: Mapping[str, Any], name: str) -> tuple[str, ...]:
    """Return the precisions that a DeepSpeed file allows, fastest first."""
    stated = {kind: flat[f"{kind}.enabled"] for kind in ("bf16", "fp16") if f"{kind}.enabled" in flat}
    enabled = tuple(kind for kind, value in stated.items() if value)
    if len(enabled) > 1 or not all(isinstance(value, bool) for value in stated.values()):
        raise UserError(f'In {name}, bf16.enabled and fp16.enabled must be true, false or "auto", and not both true.')
    if flat.get("torch_autocast.enabled") or flat.get("amp.enabled"):
        raise UserError(f"{name} turns on autocast, which checkpoints do not follow. Use bf16.enabled instead.")
    return enabled or (("fp32",) if "bf16" in stated else ("bf16", "fp32") if stated else ("bf16", "fp16", "fp32"))


class _Watched(dict[str, Any]):
    """A dict that notes every dotted key that is looked up in it or in its nested sections."""

    def __init__(self, values: Mapping[str, Any], asked: set[str], prefix: str = "") -> None:
        super().__init__(
            (key, _Watched(value, asked, f"{prefix}{key}.") if isinstance(value, dict) else value)
            for key, value in values.items()
        )
        self._asked, self._prefix = asked, prefix

    def __contains__(self, key: object) -> bool:
        self._asked.add(f"{self._prefix}{key}")
        return super().__contains__(key)

    def __iter__(self) -> Iterator[str]:
        """Mark a whole section as read. DeepSpeed unpacks one into a class that refuses unknown keys itself."""
        self._asked.update(self._prefix + key for key in super().__iter__() if self._prefix)
        return super().__iter__()

    def keys(self) -> Any:
        return self

    def get(self, key: str, default: Any = None) -> Any:
        return self[key] if key in self else default  # noqa: SIM401


def refuse_unknown(deepspeed: ModuleType, values: Mapping[str, Any], name: str) -> None:
    """Refuse a configuration that has a key which DeepSpeed does not read.

    DeepSpeed ignores many unknown keys silently, so this watches which keys it looks up.
    """
    asked: set[str] = set()
    try:
        deepspeed.DeepSpeedConfig(_Watched(values, asked))
    except ValidationError as failure:
        error = failure.errors()[0]
        key = ".".join(map(str, error["loc"]))
        problem = "is not a key of DeepSpeed" if error["type"] == "extra_forbidden" else f"is refused: {error['msg']}"
        raise UserError(f"In {name}, {key or 'a section'} {problem}. Fix it, or start from zero1.") from failure
    except (ValueError, TypeError, AttributeError, AssertionError, deepspeed.DeepSpeedConfigError) as error:
        raise UserError(f"DeepSpeed refuses train.deepspeed={name}. Fix it, or start from zero1.\n{error}") from error
    for key in config.flatten(values):
        path = ""
        for part in key.split("."):
            siblings = [known_key for known_key in asked if known_key.rpartition(".")[0] == path]
            if (path := f"{path}.{part}".lstrip(".")) not in asked and siblings:
                raise UserError(f"In {name}, {path} is not a key of DeepSpeed. {suggest(path, siblings)}")
