"""Stores a model's codec with its bundle. One on the hub is only named, and one from a private folder is copied in."""

import re
import shutil
from dataclasses import replace
from pathlib import Path
from typing import Any

from tts_ds.audio.codecs import is_import_path
from tts_ds.contract import ModelSetup
from tts_ds.errors import UserError
from tts_ds.utils.pretrained import is_hub_name

# The name that a bundle gives a codec that is inside it. No hub name is like it.
INSIDE = "./codec"
FILES = tuple(f"codec/{name}" for name in ("config.json", "model.safetensors", "preprocessor_config.json"))


def portable(setup: ModelSetup, folder: Path) -> ModelSetup:
    """Copy a codec from a local folder into the export at `folder`, and return the `ModelSetup` without that path."""
    features = dict(setup.features)
    for name, kind in features.items():
        if is_import_path(kind.extractor) or is_hub_name(kind.extractor):
            continue
        sources = [Path(kind.extractor, Path(file).name) for file in FILES]
        is_first_codec = kind.codebook_size and not (folder / INSIDE).exists()
        if not is_first_codec or not all(source.is_file() for source in sources[:2]):
            raise UserError(f"The codec {kind.extractor} lacks its config.json or model.safetensors. Restore them.")
        (folder / INSIDE).mkdir()
        for source in filter(Path.is_file, sources):
            shutil.copyfile(source, folder / INSIDE / source.name)
        config = folder / FILES[0]
        config.write_bytes(re.sub(rb'("_name_or_path": *)"[^"]*"', rb'\1""', config.read_bytes()))
        features[name] = replace(kind, extractor=INSIDE)
    return replace(setup, features=features)


def located(setup: dict[str, Any], bundle: Path) -> dict[str, Any]:
    """Return a bundle's stored `ModelSetup` with the real path of the codec inside it.

    Raise ValueError if it names any other path.
    """
    features = {name: dict(kind) for name, kind in dict(setup.get("features", {})).items()}
    for kind in features.values():
        if (name := str(kind["extractor"])) == INSIDE:
            kind["extractor"] = str((bundle / INSIDE).resolve())
        elif ":" not in name and not is_hub_name(name):
            raise ValueError("its codec is neither inside it nor a name on the hub")
    return setup | {"features": features}
