"""Imports what may be missing for a reason that the user can fix: extras, and classes that a recipe names."""

import importlib.util
import sys
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from types import ModuleType

from tts_ds.errors import UserError
from tts_ds.utils import startup


class MissingExtraError(UserError):
    """A feature needs an optional extra of the package that is not installed."""

    pass


def require_extra(module: str, extra: str, needed_by: str) -> None:
    """Raise a MissingExtraError, with the command that installs the extra, unless `module` is installed."""
    if not importlib.util.find_spec(module):
        fix = f"Install it with `pip install '.[{extra}]'` in the checkout."
        raise MissingExtraError(f"{needed_by} needs the extra [{extra}], as {module} is not installed. {fix}")


def import_extra(module: str, extra: str, needed_by: str) -> ModuleType:
    """Import a module that an extra installs, or raise a MissingExtraError."""
    if not sys.modules.get(module):
        require_extra(module, extra, needed_by)
    return importlib.import_module(module)


def import_class(path: str, key: str, base: type) -> type:
    """Import the subclass of `base` that is named as `package.module:Class`. Errors name the recipe's `key`."""
    module, _, name = path.partition(":")
    if startup.was_given_working_folder:
        look_in_working_folder_for(path)
    try:
        # A name without a class is not checked as a stored class is, so its module must not be imported.
        if not name:
            raise ValueError("it names no class")
        found = getattr(importlib.import_module(module), name)
    except (ImportError, AttributeError, ValueError, TypeError) as error:
        fix = "Write it as package.module:Class, and install that module or add its folder to PYTHONPATH."
        raise UserError(f"{key} is {path!r}, which cannot be imported: {error}. {fix}") from error
    if not (isinstance(found, type) and issubclass(found, base)):
        raise UserError(f"{key} is {path!r}, which is not a subclass of {_public_name(base)}. Make it one.")
    return found


def _public_name(base: type) -> str:
    """Return a class's name as users import it: from its package, if that exports it."""
    package = base.__module__.rpartition(".")[0]
    is_exported = getattr(sys.modules.get(package), base.__name__, None) is base
    return f"{package if is_exported else base.__module__}.{base.__name__}"


def look_in_working_folder_for(path: str) -> None:
    """Put the working folder last on `sys.path`, if `package.module:Class` is there and nowhere else."""
    top = _words_of(path)[0]
    if _installed_spec(top) is None and _spec_in_working_folder(top):
        sys.path.append(str(Path.cwd()))


def sources_of(path: str) -> list[Path]:
    """Return the files that importing `package.module:Class` could run: those of its packages, and its own."""
    top, *rest = _words_of(path)
    specs = _specs_below(_installed_spec(top) or _spec_in_working_folder(top), rest)
    return [Path(spec.origin) for spec in specs if spec.has_location and spec.origin]


def installed_source(path: str) -> Path | None:
    """Return the file of the module in `package.module:Class`, or None if it is not on `sys.path`."""
    top, *rest = _words_of(path)
    specs = _specs_below(_installed_spec(top), rest)
    if len(specs) <= len(rest) or not specs[-1].origin:
        return None
    return Path(specs[-1].origin)


def _words_of(path: str) -> list[str]:
    return path.partition(":")[0].split(".")


def _installed_spec(top: str) -> ModuleSpec | None:
    try:
        return importlib.util.find_spec(top)
    except ValueError:  # an empty name, or __main__
        return None


def _spec_in_working_folder(top: str) -> ModuleSpec | None:
    return PathFinder.find_spec(top, [str(Path.cwd())]) if top else None


def _specs_below(spec: ModuleSpec | None, words: list[str]) -> list[ModuleSpec]:
    """Follow a dotted name as far as it exists. Unlike `find_spec`, this imports none of the packages on the way."""
    if spec is None:
        return []
    if not words:
        return [spec]
    below = PathFinder.find_spec(words[0], list(spec.submodule_search_locations or ()))
    return [spec, *_specs_below(below, words[1:])]
