"""The classes that a model derives from. A text-to-speech model derives from `Family`, and writes four methods.

- `TrainableModel` needs `losses`, and gives training, resuming, fine-tuning and export.
- `TextProbed` needs `text_fit` and `text_embedding`, and gives the monitor and `audit`.
- `Synthesizes` needs `speak`, and gives `synth`, `eval` and the monitor's samples.

A vocoder derives from `TrainableModel` and `Vocodes` instead.
"""

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence, Set
from dataclasses import replace
from typing import Any, ClassVar

from torch import Tensor, nn

from tts_ds.batch import Batch, Draws
from tts_ds.clip import DEFAULT_INPUTS
from tts_ds.contract.hooks import StartHooks, TrainingHooks
from tts_ds.contract.setup import ModelSetup
from tts_ds.contract.speech import Prompt, Request, Scales, SpeakOptions, Speech
from tts_ds.contract.training import Alignment, Infill, Output, Step, TextAid
from tts_ds.frozen import Frozen


class TrainableModel(TrainingHooks, StartHooks, ABC):
    """A model that the trainer can train. In half precision its parameters are cast, but not its buffers or batches."""

    # The frozen dataclass of the keys under `model.`.
    Config: ClassVar[type]
    # What the model reads of a batch, if not clip.DEFAULT_INPUTS. Nothing else is decoded, tokenized or computed.
    inputs: ClassVar[Set[str]]
    # True if the model has weights for each of `ModelSetup.speakers`, which ties it to the numbering of its shards.
    numbers_speakers: ClassVar[bool] = False

    def __init__(self, config: Any, setup: ModelSetup) -> None:
        super().__init__()
        self.config = config
        self.setup = setup.with_target(inputs_of(type(self)))

    @abstractmethod
    def losses(self, part: str, batch: Batch, step: Step, handover: Mapping[str, Tensor]) -> Output:
        """Compute the losses for one optimizer's modules, such as the generator's or the discriminator's.

        This may call the modules of other optimizers, which get no gradient from it.
        """


class TextProbed(ABC):
    """A model whose use of its text can be measured, by the training monitor and by `tts-ds audit`."""

    @abstractmethod
    def text_fit(self, batch: Batch, draws: Draws, noise: float) -> Tensor:
        """Return the decoder's mean loss on each clip, as (clips,), given the clip's text and no audio prompt.

        `noise` runs from 0 (the target is in plain view) to 1 (only the text can help).
        """

    @abstractmethod
    def text_embedding(self) -> nn.Embedding:
        """Return the table through which tokens enter the model."""

    def align(self, batch: Batch) -> Alignment | None:
        """Align each clip's tokens with its frames, or return None if the model has no aligner."""
        return None

    def speaks_by_alignment(self) -> bool:
        """Return True if speech has the durations that `align` predicts. The monitor then judges those durations."""
        return True

    def infill(self, batch: Batch, draws: Draws, mel: Tensor) -> Infill | None:
        """Predict a clip's masked frames from pure noise, if the model trains by filling in masked audio.

        The audio comes from `mel`, which is shaped like `batch.mel`, and all else from `batch`. The monitor alters the
        masked frames of `mel` to see whether they leak.
        """
        return None

    @classmethod
    def text_aid(cls, config: Any, warmup_updates: int) -> TextAid:
        """Return since when extra losses have taught the model to align text and audio, or how to turn them on."""
        return TextAid()


class Synthesizes(ABC):
    """A model that can speak, for `synth`, `eval` and the monitor's samples."""

    # True if `speak` gives waveforms, and not frames of the model's target.
    makes_waveforms: ClassVar[bool] = False
    # True if the model speaks as fast as its prompt.
    keeps_prompts_pace: ClassVar[bool] = False
    # True if `speak` uses the words of its prompt.
    reads_prompts_text: ClassVar[bool] = True

    @abstractmethod
    def speak(
        self, texts: Sequence[Sequence[int]], prompt: Prompt | None, draws: Draws, options: SpeakOptions
    ) -> list[Speech]:
        """Speak tokenized texts in one voice and one language. The result leaves out the prompt's audio."""

    def speak_requests(self, requests: Sequence[Request], draws: Draws, options: SpeakOptions) -> list[Speech]:
        """Speak a batch in which each text has a voice and a language of its own. `draws` is `draws_of(requests)`.

        This calls `speak` once for each voice. A model that can speak them all at once derives from `MixesVoices`.
        """
        by_voice = defaultdict(list)
        for index, request in enumerate(requests):
            by_voice[request.prompt, request.speaker, request.language].append(index)
        speeches: dict[int, Speech] = {}
        for (prompt, speaker, language), indexes in by_voice.items():
            texts = [requests[index].tokens for index in indexes]
            voice_options = replace(options, speaker=speaker, language=language)
            speeches.update(zip(indexes, self.speak(texts, prompt, draws.select(indexes), voice_options), strict=True))
        return [speeches[index] for index in range(len(requests))]

    def speak_gradually(
        self, requests: Sequence[Request], draws: Draws, options: SpeakOptions
    ) -> Iterator[list[Speech]]:
        """Yield the speech of all requests as far as it has been made, and last what `speak_requests` returns.

        A model that makes a text's frames one after another can yield early, so that a stream starts sooner.
        """
        yield self.speak_requests(requests, draws, options)

    def takes_prompts(self) -> bool:
        """Return True if the model can take its voice from a recording. If not, it is never given one."""
        return not getattr(self, "numbers_speakers", False)


class Family(TrainableModel, TextProbed, Synthesizes):
    """A text-to-speech model, which can be trained, probed by the monitor, and made to speak."""


class MixesVoices(Synthesizes):
    """A model that speaks texts of several voices in one pass. It writes `speak_requests` instead of `speak`."""

    @abstractmethod
    def speak_requests(self, requests: Sequence[Request], draws: Draws, options: SpeakOptions) -> list[Speech]:
        """Speak each request in its own voice and language. The result leaves out the prompts' audio."""

    def speak(
        self, texts: Sequence[Sequence[int]], prompt: Prompt | None, draws: Draws, options: SpeakOptions
    ) -> list[Speech]:
        requests = [Request(tuple(text), prompt, options.language, options.speaker) for text in texts]
        return self.speak_requests(requests, draws, options)


class Traceable(ABC):
    """A text-to-speech model that can be exported to ONNX, by tracing how it speaks one text."""

    @abstractmethod
    def default_scales(self) -> Scales:
        """Return the numbers that the model speaks with by default. Raise UserError if it cannot be traced."""

    @abstractmethod
    def speak_traced(self, tokens: Tensor, voice: Request, speaker: Tensor, draws: Draws, scales: Scales) -> Speech:
        """Speak (tokens,) ids, whose number is not fixed, with the prompt and the language of `voice`.

        `speaker` is (1,), and the `scales` are tensors.
        """


class Vocodes(ABC):
    """A model that turns mels into sound. Its run or bundle can be a `--vocoder`, and `eval` scores its copies."""

    # With finetune.acoustic_model: a function of (mel, batch, draws) that returns that model's version of the mels.
    acoustic_model: Frozen | None = None

    @abstractmethod
    def vocode(self, mel: Tensor, draws: Draws) -> Tensor:
        """Turn (clips, frames, n_mels) log mels into (clips, frames * hop_length) float32 samples."""


class RemakesMels(ABC):
    """A text-to-speech model on whose mels a vocoder can be tuned."""

    @abstractmethod
    def remade_mel(self, batch: Batch, draws: Draws) -> Tensor:
        """Return `batch.mel` as the model would have spoken it, with the recording's own timing and melody."""


def inputs_of(model: type[TrainableModel]) -> frozenset[str]:
    """Return the names of what a model class reads of a batch."""
    return frozenset(getattr(model, "inputs", DEFAULT_INPUTS))


def reads_text(model: type[TrainableModel]) -> bool:
    """Return True if a model of this class needs transcripts and a tokenizer."""
    return "tokens" in inputs_of(model) or issubclass(model, TextProbed | Synthesizes)


def needs_vocoder(model: type[TrainableModel], setup: ModelSetup) -> bool:
    """Return True if a model of this class and setup speaks in mels, which a vocoder must turn into sound."""
    speaks_frames = issubclass(model, Synthesizes) and not model.makes_waveforms
    return speaks_frames and setup.with_target(inputs_of(model)).target.is_mel
