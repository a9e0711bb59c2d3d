"""Traces a model and its vocoder into one ONNX graph with Piper's inputs."""

import io
import warnings

import torch
from torch import Tensor, nn

from tts_ds.batch import Draws
from tts_ds.contract import Request, Scales, Traceable, Vocodes
from tts_ds.inference.onnx_export.symbols import Symbols

_OPSET = 17
_TRACED_SYMBOLS = 24


class Speaker(nn.Module):
    """All that lies between a runtime's ids and the samples, in one voice or in one of the model's numbered ones."""

    def __init__(self, symbols: Symbols, model: nn.Module, vocoder: nn.Module | None, voice: Request) -> None:
        super().__init__()
        self.symbols, self.model, self.vocoder, self._voice = symbols, model, vocoder, voice

    def forward(self, ids: Tensor, lengths: Tensor, scales: Tensor, speaker: Tensor | None = None) -> Tensor:
        """Speak (1, symbols) ids, and return (1, 1, samples)."""
        assert isinstance(self.model, Traceable)
        tokens, draws = self.symbols(ids[0, : lengths[0]]), _GraphDraws()
        speaker = torch.zeros(1, dtype=torch.int64) if speaker is None else speaker
        speech = self.model.speak_traced(tokens, self._voice, speaker, draws, Scales(scales[0], scales[1], scales[2]))
        if self.vocoder is None or speech.mel is None:
            assert speech.waveform is not None
            waveform = speech.waveform[None]
        elif isinstance(self.vocoder, Vocodes):
            waveform = self.vocoder.vocode(speech.mel[None], draws)
        else:
            waveform = self.vocoder(speech.mel[None])
        gain = self._voice.prompt.gain if self._voice.prompt else 1.0
        return (waveform / waveform.abs().max().clamp_min(1.0) / gain)[None]


class _GraphDraws(Draws):
    """Random numbers that the runtime draws anew each time, since a graph takes no seed."""

    def __init__(self) -> None:
        super().__init__([0], 0, torch.device("cpu"))

    def normal(self, purpose: str, *shape: int) -> Tensor:
        return torch.randn(1, *shape)


def traced(speaker: Speaker, scales: Scales, has_speakers: bool) -> bytes:
    """Return the ONNX file of a speaker. It has the input `sid` if the model `has_speakers` to choose from."""
    ids = torch.full((1, _TRACED_SYMBOLS), speaker.symbols.ids[" "])
    inputs = {"input": ids, "input_lengths": torch.tensor([_TRACED_SYMBOLS]), "scales": torch.tensor(scales).float()}
    if has_speakers:
        inputs["sid"] = torch.zeros(1, dtype=torch.int64)
    file = io.BytesIO()
    # The tracer warns of every constant. The graph is tried on texts of other lengths instead.
    with torch.no_grad(), torch.random.fork_rng(devices=[]), warnings.catch_warnings(action="ignore"):
        # torch's newer exporter cannot leave free a length that the model itself decides, without help in each layer.
        torch.onnx.export(
            speaker.eval().requires_grad_(False),
            tuple(inputs.values()),
            file,  # type: ignore[arg-type]
            input_names=list(inputs),
            output_names=["output"],
            dynamic_axes={"input": {1: "symbols"}, "output": {2: "samples"}},
            opset_version=_OPSET,
            dynamo=False,
        )
    return file.getvalue()
