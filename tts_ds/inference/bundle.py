"""The bundle format: all that a trained model needs to speak, and nothing of the machine that trained it.

    BUNDLE/
      bundle.json         format version, recipe, mel settings, the monitor's verdict, checksums of the next two
      model.safetensors   the averaged parameters and the buffers, by name
      tokenizer.model     see text/tokenizer.py
      codec/              for a model of codes whose codec is not on the hub: its files
      vocoder/            with `export --vocoder`: the vocoder, as a bundle of its own
      voices.safetensors  with `export --voices`: the samples of the named voices, whose words are in bundle.json
      README.md           the model card, which is never read back

A bundle may come from anyone. Nothing in it is unpickled or run.
"""

import dataclasses
import hashlib
import json
import math
import operator
import os
import re
import shutil
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor, nn

from tts_ds import config
from tts_ds.audio.mel import MelSettings
from tts_ds.audio.vocoders import portable_name
from tts_ds.clip import FEATURES, MEL
from tts_ds.config.schema import AudioConfig, Recipe
from tts_ds.contract import LazyWeights, ModelSetup, TrainableModel
from tts_ds.errors import UserError, check_version
from tts_ds.frozen import digests_of, expect_digests
from tts_ds.inference import bundled_codec, redact
from tts_ds.inference.family_guard import check_installed
from tts_ds.inference.model_card import model_card
from tts_ds.inference.voices import VOICES_FILE, Voice, stored_voices, write_voices
from tts_ds.models import build_model
from tts_ds.runs.checkpoint import persistent_buffers
from tts_ds.runs.code_guard import check_stored_code, classes_of_model
from tts_ds.runs.folder import STATE_FILE, TOKENIZER_FILE
from tts_ds.runs.migrations import migrated
from tts_ds.text.phonetics import phonemes
from tts_ds.text.tokenizer import Tokenizer
from tts_ds.utils import documents, files
from tts_ds.utils.imports import MissingExtraError
from tts_ds.utils.state_dict import check_shapes, no_larger_than
from tts_ds.utils.tensor_file import write_tensors

FORMAT_VERSION = 3
MANIFEST_FILE = "bundle.json"
WEIGHTS_FILE = "model.safetensors"
CARD_FILE = "README.md"
DATA_FILES = (TOKENIZER_FILE, WEIGHTS_FILE)
VOCODER_FOLDER = "vocoder"
# The values of the manifest's `vocoder`. Without one, the recipe names the vocoder.
VOCODER_INSIDE, VOCODER_ELSEWHERE = "inside", "elsewhere"
_LARGEST_MEL_SETTINGS = {"sample_rate": 384_000, "n_fft": 16_384}
_UNFINISHED = re.compile(r"\.bundle-\d+\.tmp")


class DamagedBundleError(UserError):
    """An error for a bundle whose files are missing, changed or malformed."""

    def __init__(self, path: Path, cause: object) -> None:
        super().__init__(f"The bundle {path} is damaged ({cause}). Copy, download or export it again.")


def is_bundle(folder: Path) -> bool:
    """Return True if a folder holds a bundle, even one that has lost its manifest."""
    has = {name: os.path.lexists(folder / name) for name in (MANIFEST_FILE, *DATA_FILES, STATE_FILE)}
    return has[MANIFEST_FILE] or (all(has[name] for name in DATA_FILES) and not has[STATE_FILE])


def read_manifest(folder: Path) -> dict[str, Any]:
    """Read a bundle's bundle.json, check its format version, and bring it up to today's fields."""
    with _reading(folder):
        _plain_file(folder / MANIFEST_FILE)
        try:
            manifest = documents.read_json(folder / MANIFEST_FILE)
        except ValueError as error:
            raise ValueError(f"{MANIFEST_FILE} is not JSON that can be read: {error}") from error
        if not isinstance(manifest, dict) or type(version := manifest["version"]) is not int or version < 1:
            raise ValueError(f"{MANIFEST_FILE} states no format version")
    check_version(f"The bundle {folder}", version, FORMAT_VERSION)
    return migrated(manifest)


def data_files(manifest: Mapping[str, Any]) -> list[str]:
    """Return the names of the files that a bundle with this manifest needs in order to speak."""
    names = [*DATA_FILES, *(name for name in bundled_codec.FILES if name in manifest.get("sha256", ()))]
    if manifest.get("vocoder") == VOCODER_INSIDE:
        names += [f"{VOCODER_FOLDER}/{name}" for name in (MANIFEST_FILE, *DATA_FILES)]
    return [*names, VOICES_FILE] if manifest.get("voices") else names


class Bundle:
    """An opened bundle whose files have passed their checks. Its attributes mean the same as a Checkpoint's."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.state = read_manifest(path)
        with _reading(path):
            for name in data_files(self.state):
                _check_file(path / name, self.state["sha256"][name])
            self.update: int | None = self.state["update"]
            _check_history(self.state)
            if self.state.get("vocoder") not in (None, VOCODER_INSIDE, VOCODER_ELSEWHERE):
                raise ValueError("its vocoder is of no known kind")
            self.voices = stored_voices(path, self.state.get("voices"))
            self.setup: dict[str, Any] = bundled_codec.located(dict(self.state["setup"]), path)
            self.recipe = _harmless(config.parse(Recipe, self.state["recipe"]))
            self.tokenizer = (path / TOKENIZER_FILE).read_bytes()
            _check_setup(config.parse(ModelSetup, self.setup), Tokenizer(self.tokenizer))
            _check_text(self.state, Tokenizer(self.tokenizer))
            with safe_open(path / WEIGHTS_FILE, framework="pt") as file:
                self.shapes = {name: tuple(file.get_slice(name).get_shape()) for name in file.keys()}  # noqa: SIM118
        named = {"recipe": self.recipe.to_dict(), "setup": self.setup}
        check_stored_code(classes_of_model(named), path)
        check_installed(named, path, must_define=True)

    def read(self, name: str) -> Tensor:
        """Read one weight, by name."""
        # Opened for each tensor, as what has been read of a mapped file counts as the process's memory.
        with _reading(self.path), safe_open(self.path / WEIGHTS_FILE, framework="pt") as file:
            return file.get_tensor(name).clone()

    def unloaded(self, run: Callable[[Callable[[], TrainableModel]], TrainableModel] = operator.call) -> TrainableModel:
        """Build the bundle's model without loading its weights, and check that they fit. `run` calls the builder."""

        def build() -> TrainableModel:
            with no_larger_than(sum(map(math.prod, self.shapes.values()))):
                return build_model(self.recipe.model, config.parse(ModelSetup, self.setup))

        with _reading(self.path):
            model = run(build)
            expect_digests(model, dict(self.state.get("frozen", {})))
            check_shapes(self.shapes, {name: tensor.shape for name, tensor in _tensors(model).items()})
        return model

    def model(self) -> TrainableModel:
        """Build the bundle's model and load its weights."""
        model = self.unloaded()
        with torch.no_grad():
            for name, tensor in _tensors(model).items():
                tensor.copy_(self.read(name))
        return model


def write_bundle(
    folder: str | Path,
    model: TrainableModel,
    recipe: Recipe,
    tokenizer: Tokenizer,
    update: int | None = None,
    verdict: Mapping[str, Any] | None = None,
    weights: LazyWeights | None = None,
    averaged: Sequence[int | None] = (),
    trained_on: Sequence[str] = (),
    speaks: bool = True,
    is_fine_tuned: bool = False,
    write_vocoder: Callable[[Path], None] | None = None,
    has_vocoder_elsewhere: bool = False,
    voices: Mapping[str, Voice] | None = None,
) -> None:
    """Write a model as a bundle into `folder`, which must be new or empty.

    `update` and `verdict` are those of the checkpoint, if there was one. Given `weights`, the model need hold none
    itself. `trained_on` has the fingerprints of the shards that its run has read. `write_vocoder` writes the
    model's vocoder into the folder that it is given.
    """
    tensors = _tensors(model)
    shapes = {name: tuple(tensor.shape) for name, tensor in tensors.items()}
    weights = checked_weights(weights or LazyWeights(shapes, tensors.__getitem__))
    manifest = {
        "version": FORMAT_VERSION,
        "update": update,
        **({"averaged": list(averaged)} if averaged else {}),
        **({"trained_on": list(trained_on)} if trained_on else {}),
        "is_fine_tuned": is_fine_tuned,
        "speaks": speaks,
        **tokenizer.front_end.state(),
        "unseen_tokens": sorted(tokenizer.unseen),
        "frozen": digests_of(model),
        "recipe": redact.recipe_keys(recipe, model),
        "monitor": redact.verdict_fields(verdict, recipe) if verdict else None,
    }
    with new_folder(folder, last=MANIFEST_FILE) as staged:
        (staged / TOKENIZER_FILE).write_bytes(redact.tokenizer_model(tokenizer))
        write_tensors(staged / WEIGHTS_FILE, tensors, weights.__getitem__)
        setup = redact.without_paths_as_speakers(bundled_codec.portable(model.setup, staged))
        manifest["setup"] = dataclasses.asdict(setup)
        if write_vocoder:
            write_vocoder(staged / VOCODER_FOLDER)
        if write_vocoder or has_vocoder_elsewhere:
            manifest["vocoder"] = VOCODER_INSIDE if write_vocoder else VOCODER_ELSEWHERE
        if voices:
            manifest["voices"] = write_voices(staged, voices)
        written = [*data_files(manifest), *(name for name in bundled_codec.FILES if (staged / name).exists())]
        manifest["sha256"] = {name: _sha256(staged / name) for name in written}
        (staged / MANIFEST_FILE).write_text(json.dumps(manifest, indent=1) + "\n", encoding="utf-8")
        (staged / CARD_FILE).write_text(model_card(manifest, model, tokenizer), encoding="utf-8")


def checked_weights(weights: LazyWeights) -> LazyWeights:
    """Return the same weights, but raising UserError when one that holds NaN is read."""

    def read(name: str) -> Tensor:
        if (values := weights[name]).isnan().any():
            raise UserError(f"Some weights hold NaN, such as {name}. Export an earlier checkpoint.")
        return values

    return LazyWeights(weights.shapes, read)


def check_free(folder: str | Path) -> None:
    """Raise UserError unless the folder is new or empty."""
    path = files.user_path(folder)
    try:
        is_taken = os.path.lexists(path) and (
            not path.is_dir() or any(not _UNFINISHED.fullmatch(entry.name) for entry in path.iterdir())
        )
    except OSError as error:
        raise UserError(f"{folder} cannot be read ({error.strerror}). Give another folder.") from error
    if is_taken:
        raise UserError(f"{folder} exists, and an export overwrites nothing. Give a new or empty folder.")


@contextmanager
def new_folder(folder: str | Path, last: str) -> Iterator[Path]:
    """Yield a hidden folder to fill, which then becomes `folder`, so that an export appears whole or not at all.

    An empty folder that is there already may be a mount point or a shell's own, so the files move into it instead,
    ending with the one named `last`.
    """
    check_free(folder)
    final = files.user_path(folder)
    already_exists = final.is_dir()
    staged = (final if already_exists else final.parent) / f".bundle-{os.getpid()}.tmp"
    try:
        shutil.rmtree(staged, ignore_errors=True)
        staged.mkdir(parents=True)
        yield staged
        written = sorted(staged.iterdir(), key=lambda file: file.name == last)
        check_free(folder)
        for file in written:
            if already_exists:
                files.publish(file, final / file.name)
            else:
                files.sync(file)
        if not already_exists:
            files.publish(staged, final)
    except (OSError, SafetensorError) as error:
        raise UserError(f"{folder} cannot be written ({error}). Make room, or give another folder.") from error
    finally:
        shutil.rmtree(staged, ignore_errors=True)


def _tensors(model: nn.Module) -> dict[str, Tensor]:
    return dict(model.named_parameters()) | persistent_buffers(model)


def _sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _plain_file(path: Path) -> Path:
    """Return the path, or raise ValueError if it is no regular file. A link to a device would be read for ever."""
    if not path.is_file():
        raise ValueError(f"{path.name} is missing")
    return path


def _check_file(path: Path, checksum: str) -> None:
    if _sha256(_plain_file(path)) != checksum:
        with path.open("rb") as file:
            is_pointer = file.read(64).startswith(b"version https://git-lfs")
        problem = "is only a pointer: run `git lfs pull`" if is_pointer else "does not match its checksum"
        raise ValueError(f"{path.name} {problem}")


def _harmless(recipe: Recipe) -> Recipe:
    """Return a bundle's recipe with only the keys that an export writes, so that no stranger's path is ever opened."""
    if (voice := recipe.text.phonemes) and (".." in voice or voice.startswith("/")):
        raise ValueError("text.phonemes is not the name of a voice")
    if portable_name(recipe.vocoder.name) != recipe.vocoder.name:
        raise ValueError("vocoder.name is neither a short name nor hf://OWNER/NAME")
    return config.parse(Recipe, redact.kept_keys(recipe))


def _check_history(manifest: Mapping[str, Any]) -> None:
    match manifest["update"], manifest["espeak"], manifest["monitor"]:
        case int() | None, str() | None, None:
            return
        case int() | None, str() | None, {
            "state": str(),
            "cause": str() | None,
            "summary": str(),
            "evidence": [*lines],
        }:
            if all(isinstance(line, str) for line in lines):
                return
    raise ValueError("its update, espeak or monitor is of the wrong kind")


def _check_text(manifest: Mapping[str, Any], tokenizer: Tokenizer) -> None:
    if manifest["front_end"] not in range(1, phonemes.VERSION + 1):
        raise ValueError("its front_end is not a known version")
    texts = [manifest["text_language"], manifest["text_libraries"] or "", *(manifest["languages"] or ())]
    if type(manifest["spoken_forms"]) is not int or not all(isinstance(text, str) for text in texts):
        raise ValueError("its spoken_forms, text_libraries or languages are of the wrong kind")
    if not all(type(token) is int and 0 <= token < tokenizer.size for token in manifest["unseen_tokens"]):
        raise ValueError("its unseen_tokens are not ids of its tokenizer")


def _check_setup(setup: ModelSetup, tokenizer: Tokenizer) -> None:
    mel = setup.mel
    audio = config.parse(AudioConfig, dataclasses.asdict(mel), "setup.mel")
    too_large = any(getattr(mel, key) > limit for key, limit in _LARGEST_MEL_SETTINGS.items())
    if too_large or MelSettings.of(audio, mel.sample_rate) != mel:
        raise ValueError("its mel settings are out of range")
    if setup.predicts not in ("", MEL, *(FEATURES + name for name in setup.features)):
        raise ValueError("what its model predicts is neither a mel nor one of its features")
    if len(setup.speaker_names) > setup.speakers:
        raise ValueError(f"it names {len(setup.speaker_names)} speakers, and its model has {setup.speakers}")
    if tokenizer.size > setup.vocabulary_size:
        raise ValueError(f"its tokenizer has {tokenizer.size} tokens, and its model {setup.vocabulary_size}")


@contextmanager
def _reading(folder: Path) -> Iterator[None]:
    """Turn any error in reading a bundle into a UserError that names the cause."""
    try:
        yield
    except MissingExtraError:
        raise
    except config.UnknownKeyError as error:
        raise UserError(
            f"The bundle {folder} sets {error.key!r}, which this tts_ds does not know. Upgrade tts_ds."
        ) from error
    except PermissionError as error:
        raise UserError(f"{error.filename} cannot be read ({error.strerror}). Check its permissions.") from error
    except KeyError as error:
        raise DamagedBundleError(folder, f"{MANIFEST_FILE} lacks {error}") from error
    except (UserError, OSError, ValueError, TypeError, RuntimeError, ArithmeticError, SafetensorError) as error:
        raise DamagedBundleError(folder, error) from error
