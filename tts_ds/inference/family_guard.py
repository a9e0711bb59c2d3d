"""What a stored family, codec or normaliser may import. Importing runs code, and a stranger may have named it."""

import ast
import importlib.util
import sys
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path

from tts_ds.audio.codecs import Extractor
from tts_ds.contract import TrainableModel
from tts_ds.errors import UserError
from tts_ds.models import FAMILIES
from tts_ds.text import spoken


def check_family(name: str, folder: Path, must_define: bool = True) -> None:
    """Pass a shipped family, one that is imported already, or one that is installed outside the model's `folder`.

    With `must_define`, the module's source, which is read and not run, must import tts_ds and define the class.
    """
    if name not in FAMILIES:
        _check_class(name, TrainableModel, f"{folder} is of the family {name!r}", folder, must_define)


def check_extractor(name: str, folder: Path, must_define: bool = True) -> None:
    _check_class(name, Extractor, f"{folder} needs the extractor {name!r}", folder, must_define)


def check_normalizer(name: str, folder: Path, must_define: bool = True) -> None:
    if name not in (spoken.STANDARD, spoken.NONE):
        _check_class(name, spoken.Normalizer, f"{folder} needs the normaliser {name!r}", folder, must_define)


def _check_class(name: str, base: type, subject: str, folder: Path, must_define: bool) -> None:
    module, _, class_name = name.partition(":")
    found = getattr(sys.modules.get(module), "__dict__", {}).get(class_name)
    if isinstance(found, type) and issubclass(found, base):
        return
    if not all(word.isidentifier() for word in (*module.split("."), class_name)):
        raise UserError(f"{subject}, which this tts_ds does not have. Upgrade tts_ds.")
    source = _source_of(module)
    if source is None:
        problem = "which is not installed. Install it, or add its folder to PYTHONPATH"
    elif any(path.is_relative_to(base) for path in _spellings(source) for base in _spellings(folder)):
        problem = "whose code came with it, and is not run. If you trust that code, install it elsewhere"
    elif must_define and not _defines(source, class_name):
        problem = f"but {source} does not both import tts_ds and define that class, so it is not run. Check the name"
    else:
        return
    raise UserError(f"{subject}, {problem}.")


def _spellings(path: Path) -> tuple[Path, Path]:
    return path.absolute(), path.resolve()


def _source_of(module: str) -> Path | None:
    """Unlike `find_spec` on a dotted name, this imports none of the packages on the way."""
    top, *rest = module.split(".")
    try:
        spec: ModuleSpec | None = importlib.util.find_spec(top)
    except ValueError:  # __main__
        return None
    for word in rest:
        spec = PathFinder.find_spec(word, list(spec.submodule_search_locations or ())) if spec else None
    return Path(spec.origin) if spec and spec.origin else None


def _defines(source: Path, class_name: str) -> bool:
    try:
        nodes = list(ast.walk(ast.parse(source.read_bytes())))
    except (OSError, SyntaxError, ValueError):
        return False
    imported = [node.module or "" for node in nodes if isinstance(node, ast.ImportFrom)]
    imported += [alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names]
    return any(name.partition(".")[0] == "tts_ds" for name in imported) and any(
        isinstance(node, ast.ClassDef) and node.name == class_name for node in nodes
    )
