"""Exports a stored model as a bundle, with the vocoder and the named voices that are to go into it."""

import dataclasses
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path

from tts_ds.audio.decode import AudioError
from tts_ds.audio.vocoders import GRIFFIN_LIM, portable_name, vocos
from tts_ds.config.schema import AudioConfig, Recipe, VocoderConfig
from tts_ds.contract import ModelSetup, Synthesizes, TrainableModel, needs_vocoder
from tts_ds.errors import UserError
from tts_ds.inference.bundle import VOCODER_ELSEWHERE, write_bundle
from tts_ds.inference.loading import StoredModel
from tts_ds.inference.synthesizer import Synthesizer
from tts_ds.inference.vocoders import TRAINED_MARKERS, find_vocoder, open_trained, own_vocoder
from tts_ds.inference.voices import Voice, read_folder
from tts_ds.models import build_model
from tts_ds.models.vocoder import VocoderModel
from tts_ds.text.tokenizer import Tokenizer
from tts_ds.utils.console import log
from tts_ds.utils.files import user_path


def export_bundle(
    trained: StoredModel,
    model: TrainableModel,
    folder: Path,
    vocoder: str | None = None,
    voices: Mapping[str, Voice] | None = None,
) -> None:
    """Write a stored model as a bundle. `model` is its outline, which need hold no weights."""
    recipe, write_vocoder, is_elsewhere = trained.recipe, None, False
    if vocoder and not needs_vocoder(type(model), trained.setup):
        raise UserError("This model needs no vocoder. Leave out --vocoder.")
    if vocoder == GRIFFIN_LIM:
        recipe = dataclasses.replace(recipe, vocoder=VocoderConfig(GRIFFIN_LIM))
    elif vocoder:
        if not (write_vocoder := _vocoder_writer(vocoder, trained.setup)):
            raise UserError(f"{vocoder} is a BigVGAN, which needs its code, and a bundle holds none. Leave it out.")
    elif trained.stored.state.get("vocoder") == VOCODER_ELSEWHERE:
        is_elsewhere = True
    elif (own := own_vocoder(trained)) and not portable_name(str(own)) and needs_vocoder(type(model), trained.setup):
        if user_path(own).is_dir():
            write_vocoder = _vocoder_writer(own, trained.setup)
        is_elsewhere = write_vocoder is None
        if is_elsewhere:
            log.warning(f"The vocoder {own} is not here or needs its code, so it is left out. Give it with --vocoder.")
    if write_vocoder or is_elsewhere:
        recipe = dataclasses.replace(recipe, vocoder=VocoderConfig())
    write_bundle(
        folder,
        model,
        recipe,
        trained.tokenizer,
        trained.update,
        trained.verdict,
        trained.weights,
        trained.averaged,
        trained.trained_on,
        trained.speaks,
        trained.is_fine_tuned,
        write_vocoder=write_vocoder,
        has_vocoder_elsewhere=is_elsewhere,
        voices=trained.voices if voices is None else voices,
    )


def checked_voices(folder: Path, trained: StoredModel, model: TrainableModel) -> dict[str, Voice]:
    """Read a folder of voices, and raise UserError unless each of them can prompt this model."""
    if not (isinstance(model, Synthesizes) and model.takes_prompts()):
        raise UserError("This model cannot take its voice from a recording. Leave out --voices.")
    voices = read_folder(folder, trained.setup.mel.sample_rate)
    synthesizer = Synthesizer(model, trained.tokenizer, voices=voices)
    for name, voice in voices.items():
        if model.reads_prompts_text and not voice.text:
            raise UserError(f"The voice {name} in {folder} has no words. Write what is said in it into {name}.txt.")
        try:
            synthesizer.voice(name)
        except AudioError as error:
            error.name = f"The voice {name} in {folder}"
            raise
        except UserError as error:
            raise UserError(f"The voice {name} in {folder} cannot be used. {error}") from error
    return voices


def _vocoder_writer(name: str | Path, setup: ModelSetup) -> Callable[[Path], None] | None:
    """Return a function that writes the named vocoder as a bundle of its own, or None if it cannot be one."""
    found = find_vocoder(name)
    if found.marker in TRAINED_MARKERS:
        stored = open_trained(found, setup.mel)
        model, recipe = stored.model(), stored.recipe
        if isinstance(model, VocoderModel):
            model.drop_discriminators()
    elif found.marker == vocos.CONFIG_FILE:
        generator = vocos.load(found.name, found.folder, found.fetch, setup.mel)
        keys = {"family": "vocoder", "adversarial_weight": 0, "feature_weight": 0, **generator.sizes}
        recipe = Recipe(model=keys, audio=AudioConfig(**dataclasses.asdict(setup.mel)))
        model = build_model(keys, ModelSetup(Tokenizer.placeholder().size, setup.mel))
        model.get_submodule("generator").load_state_dict(generator.state_dict())
    else:
        return None
    return partial(write_bundle, model=model, recipe=recipe, tokenizer=Tokenizer.placeholder())
