"""Which weights train: those of a phase's parts, but for what the phase or `finetune.freeze` holds still."""

from collections.abc import Sequence
from fnmatch import fnmatchcase

from tts_ds.contract import Family, Phase
from tts_ds.errors import UserError, suggest


def is_trained(name: str, model: Family, phase: Phase, freeze: Sequence[str] = ()) -> bool:
    trained = tuple(f"{child}." for part in phase.parts for child in model.parts()[part])
    return name.startswith(trained) and not is_named(name, (*phase.frozen, *freeze))


def is_named(name: str, patterns: Sequence[str]) -> bool:
    """Whether a pattern names this weight, or a module that holds it."""
    return any(fnmatchcase(f"{name}.", f"{pattern.strip().rstrip('.')}.*") for pattern in patterns)


def check_freeze(model: Family, phases: Sequence[Phase], freeze: Sequence[str]) -> None:
    names = [name for name, _ in model.named_parameters()]
    for pattern in freeze:
        if not any(is_named(name, [pattern]) for name in names):
            modules = {".".join(name.split(".")[:depth]) for name in names for depth in (1, 2)}
            raise UserError(f"finetune.freeze has {pattern!r}, which names no weight. {suggest(pattern, modules)}")
    for phase in phases if freeze else ():
        for part in phase.parts:
            children = model.parts()[part]
            if not any(is_named(name, children) and is_trained(name, model, phase, freeze) for name in names):
                raise UserError(
                    f"finetune.freeze leaves the {part} nothing to train in phase {phase.name}. "
                    f"Leave some of {', '.join(children)} out of it."
                )
