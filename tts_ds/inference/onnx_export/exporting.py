"""Checks that a model can be exported to ONNX, traces it, tries the graph, and writes its folder."""

import json
import re
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import torch
from torch import nn

from tts_ds.audio.vocoders import vocos
from tts_ds.audio.vocoders.neural import NeuralVocoder
from tts_ds.batch import language_id
from tts_ds.contract import Request, SpeakOptions, Traceable, draws_of, needs_vocoder
from tts_ds.errors import UserError
from tts_ds.inference import redact
from tts_ds.inference.bundle import CARD_FILE, checked_weights, new_folder
from tts_ds.inference.loading import StoredModel
from tts_ds.inference.onnx_export.graph import Speaker, traced
from tts_ds.inference.onnx_export.runtimes import TOKENS_FILE, Description
from tts_ds.inference.onnx_export.symbols import MARKS, Symbols
from tts_ds.inference.synthesizer import Synthesizer
from tts_ds.inference.vocoders import TrainedVocoder, vocoder_of
from tts_ds.inference.voices import Voice
from tts_ds.models import family_class
from tts_ds.text.phonetics.voices import voice_for
from tts_ds.utils.imports import import_extra

# One ONNX file holds 2 GB.
_MOST_WEIGHTS = 480_000_000
_TRIED_LENGTHS = (5, 41)


def export_onnx(
    trained: StoredModel, folder: Path, vocoder: str | None, voices: Mapping[str, Voice], speaker: str | None
) -> None:
    """Write a model and its vocoder as NAME.onnx, with the files that Piper and sherpa-onnx read.

    A model that takes prompts is exported in one voice: the stored one called `speaker`, or else its default.
    """
    onnx = import_extra("onnx", "onnx", "--format onnx")
    import_extra("onnxruntime", "onnx", "--format onnx")
    name = re.sub(r"[^\w-]+", "-", folder.absolute().name, flags=re.ASCII).strip("-") or "voice"
    try:
        synthesizer = _synthesizer(trained, vocoder, voices)
        description = _described(name, synthesizer)
        voice = _voice(synthesizer, description, speaker)
        network = Speaker(description.symbols, synthesizer.model, _vocoders_network(synthesizer), voice)
        try:
            graph = onnx.load_from_string(traced(network, description.scales, bool(description.speakers)))
        except RuntimeError as error:
            raise UserError(f"Its layers cannot be traced ({str(error).splitlines()[0][:300]}).") from error
        onnx.helper.set_model_props(graph, description.sherpa_metadata())
        content = graph.SerializeToString()
        _try(content, synthesizer, description, voice)
    except UserError as error:
        raise UserError(f"{trained.path} cannot be exported to ONNX. {error}") from error
    with new_folder(folder, last=f"{name}.onnx") as staged:
        (staged / f"{name}.onnx").write_bytes(content)
        (staged / f"{name}.onnx.json").write_text(json.dumps(description.piper_config(), indent=1) + "\n")
        (staged / TOKENS_FILE).write_text(description.sherpa_tokens(), encoding="utf-8")
        (staged / CARD_FILE).write_text(description.card(), encoding="utf-8")


def _synthesizer(trained: StoredModel, vocoder: str | None, voices: Mapping[str, Voice]) -> Synthesizer:
    """Load the model in fp32 with its vocoder, or raise UserError if it is of a kind that cannot be traced."""
    family = family_class(trained.recipe.model["family"])
    if not issubclass(family, Traceable):
        raise UserError(f"It is of {family.__name__}, and only flow, distill and vits can be. Export it as a bundle.")
    if vocoder and not needs_vocoder(family, trained.setup):
        raise UserError("It makes its own waveforms. Leave out --vocoder.")
    weights = checked_weights(trained.weights)
    if sum(weights[name].numel() for name in weights if not name.startswith("teacher.")) > _MOST_WEIGHTS:
        raise UserError("Its weights are more than the 2 GB that one ONNX file holds. Serve it as a bundle.")
    loaded = vocoder_of(trained, vocoder, "cpu") if needs_vocoder(family, trained.setup) else None
    synthesizer = Synthesizer(
        trained.model(), trained.tokenizer, loaded, has_learned_to_speak=trained.speaks, voices=voices
    )
    synthesizer.check_can_speak()
    return synthesizer


def _described(name: str, synthesizer: Synthesizer) -> Description:
    model, tokenizer = synthesizer.model, synthesizer.tokenizer
    assert isinstance(model, Traceable)
    scales, language = model.default_scales(), tokenizer.front_end.language
    speakers = redact.without_paths_as_speakers(model.setup).speaker_names
    espeak_voice = voice_for(language, tokenizer.voice) if tokenizer.voice else None
    return Description(
        name,
        Symbols(tokenizer),
        synthesizer.sample_rate,
        scales,
        language,
        espeak_voice,
        speakers * (len(speakers) > 1),
    )


def _voice(synthesizer: Synthesizer, description: Description, speaker: str | None) -> Request:
    """Return a request without a text, which has the prompt and the language that are built into the graph."""
    if speaker is not None and synthesizer.model.numbers_speakers:
        raise UserError("Its graph has all its speakers, among which the runtime chooses. Leave out --speaker.")
    speaker = synthesizer.known_name(speaker)
    synthesizer.speaker_id(speaker)
    language = language_id(description.language, synthesizer.model.setup.languages)
    return Request((), synthesizer.voice(speaker), language)


def _vocoders_network(synthesizer: Synthesizer) -> nn.Module | None:
    vocoder = synthesizer.vocoder
    if not needs_vocoder(type(synthesizer.model), synthesizer.model.setup):
        return None
    if isinstance(vocoder, TrainedVocoder):
        return vocoder.model
    if isinstance(vocoder, NeuralVocoder) and isinstance(vocoder.generator, vocos.Generator):
        return vocoder.generator
    raise UserError(f"Its vocoder is {vocoder.name}. Give --vocoder, with a run of vocoder-mini or a Vocos.")


def _try(content: bytes, synthesizer: Synthesizer, description: Description, voice: Request) -> None:
    """Raise UserError unless the graph runs on texts of other lengths than the traced one, for as long as the model."""
    import onnxruntime

    session = onnxruntime.InferenceSession(content, providers=["CPUExecutionProvider"])
    known, hop = sorted(set(description.symbols.ids.values()))[len(MARKS) :], synthesizer.model.setup.mel.hop_length
    for length in _TRIED_LENGTHS:
        ids = np.resize(np.array(known, np.int64), length)
        inputs = {"input": ids[None], "input_lengths": np.array([length]), "scales": np.array([0, 1, 0], np.float32)}
        (found,) = session.run(None, inputs | ({"sid": np.array([0])} if description.speakers else {}))
        request = Request(tuple(description.symbols(torch.from_numpy(ids)).tolist()), voice.prompt, voice.language)
        draws = draws_of([request], torch.device("cpu"))
        (speech,) = synthesizer.model.speak_requests([request], draws, SpeakOptions(temperature=0))
        if not np.isfinite(found).all() or abs(found.size - len(synthesizer.coder.waveform_of(speech))) > hop:
            raise UserError("The traced graph does not speak as the model does. Export it as a bundle.")
