"""The `Synthesizer`, which turns texts into waveforms with a trained model of any family."""

import os
import unicodedata
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray

from tts_ds.audio.decode import AudioError, Recording, resample
from tts_ds.audio.encoding import output_rate
from tts_ds.audio.griffin_lim import GriffinLim
from tts_ds.audio.samples import rms
from tts_ds.audio.vocoders import Vocoder
from tts_ds.contract import Family, Prompt, SpeakOptions, Synthesizes, needs_vocoder
from tts_ds.errors import UserError, suggest
from tts_ds.inference import streaming
from tts_ds.inference.coder import Coder
from tts_ds.inference.legibility import check_legible, check_lexicon, check_symbols
from tts_ds.inference.loading import open_model
from tts_ds.inference.outputs import check_replaceable, format_of, write_speech
from tts_ds.inference.prompts import checked_prompt, prompt_recording
from tts_ds.inference.rendering import Renderer, Utterance
from tts_ds.inference.texts import LexiconSource, check_text, read_lexicon
from tts_ds.inference.vocoders import vocoder_of
from tts_ds.inference.voices import DEFAULT_NAME, Voice
from tts_ds.models import family_class
from tts_ds.nn.precision import in_precision
from tts_ds.text.foreign import main_language
from tts_ds.text.languages import checked_tag, language_tag
from tts_ds.text.phonetics.espeak import has_voice
from tts_ds.text.speller import Passage, Script, Speller
from tts_ds.text.tokenizer import Tokenizer
from tts_ds.utils.files import user_path

# f5-tts turns a quieter prompt up to this, and its speech down again.
_F5_PROMPT_RMS = 0.1
_MAX_PROMPT_CHARACTERS = 1000
_OPTION_RANGES = {
    "speed": (0.25, 4),
    "steps": (1, 1000),
    "guidance": (0, 100),
    "temperature": (0, 4),
    "top_p": (0, 1),
    "repetition_penalty": (1, 100),
    "quality": (0, 1),
}


class Synthesizer:
    """A trained model with all that it needs to speak, from any number of threads. Get one from `load`."""

    def __init__(
        self,
        model: Any,
        tokenizer: Tokenizer,
        vocoder: Vocoder | None = None,
        *,
        has_learned_to_speak: bool = True,
        voices: Mapping[str, Voice] | None = None,
    ) -> None:
        """Wrap a `TrainableModel` that `Synthesizes`. Without a vocoder, mels go through Griffin-Lim."""
        self.model: Family = model.eval()
        self.tokenizer = tokenizer.for_speaking()
        self._has_learned_to_speak = has_learned_to_speak
        # The tags that `speak` takes.
        self.languages = tokenizer.front_end.languages or model.setup.languages
        self.sample_rate = model.setup.mel.sample_rate
        self._voices, self._prompts = dict(voices or {}), dict[str, Prompt]()
        # The voices that `speak` takes by name: those that the model was trained on, or that its bundle stores.
        self.speakers = model.setup.speaker_names or tuple(self._voices)
        self.vocoder = vocoder or GriffinLim(model.setup.mel)

    @classmethod
    def load(
        cls,
        source: str | Path,
        device: str | torch.device | None = None,
        vocoder: str | Path | None = None,
        precision: str = "auto",
    ) -> Self:
        """Load a model from a bundle, its name on the hub, a run or a checkpoint, onto a GPU if there is one.

        `vocoder` takes the place of the model's own. `precision` is auto, fp32 or bf16.
        """
        trained = open_model(source)
        device = device or ("cuda" if torch.cuda.is_available() else "cpu")
        if not issubclass(model_class := family_class(trained.recipe.model["family"]), Synthesizes):
            raise UserError(
                f"{source} is of {model_class.__name__}, which does not speak. Give a text-to-speech model."
            )
        loaded = None
        if needs_vocoder(model_class, trained.setup):
            loaded = vocoder_of(trained, vocoder, device)
        elif vocoder:
            raise UserError("This model makes its own waveforms, or has a codec for that. Leave out the vocoder.")
        model = in_precision(trained.model(device), precision)
        return cls(model, trained.tokenizer, loaded, has_learned_to_speak=trained.speaks, voices=trained.voices)

    @property
    def coder(self) -> Coder:
        """The converter between sound and the frames that the model predicts."""
        return Coder(self.model.setup, next(self.model.parameters()).device, self.vocoder)

    def prompt(
        self,
        audio: Any,
        text: str | None = None,
        language: str = "",
        *,
        lexicon: LexiconSource | None = None,
        sample_rate: int | None = None,
    ) -> Prompt:
        """Return a voice to continue, from a recording and the words said in it. Some families do without the words.

        `audio` is a path, a file's bytes, a file open for reading, or an array of samples at `sample_rate`.
        `language` is that of the recording, and need not be one of the model's.
        """
        self.check_takes_prompts()
        language, words = self._tag(language, "The prompt's language"), None
        if self.model.reads_prompts_text:
            if text is None:
                raise UserError("This model needs the words that are said in its prompt. Give them with --prompt-text.")
            name = "The prompt's text"
            check_text(text, name, _MAX_PROMPT_CHARACTERS)
            # A model of phonemes reads words that show no other language in that of its voice.
            default = self.tokenizer.front_end.language if self.tokenizer.voice else ""
            language = language or self.language_of(text) or default
            words = Speller(self.tokenizer, language, read_lexicon(lexicon)).transcript(text, name)
            check_symbols(self.tokenizer, [words], name, language)
        try:
            return self._prompt(prompt_recording(audio, sample_rate), text or "", words, language)
        except AudioError as error:
            error.name = f"The prompt {audio}" if isinstance(audio, str | os.PathLike) else "The prompt"
            raise

    def voice(self, name: str | None = None) -> Prompt | None:
        """Return the prompt of a stored voice, or that of the default one, which is None if the model needs none.

        The default is the voice called `default`. Failing that, a model of one speaker speaks as that speaker, and any
        other in its first stored voice.
        """
        if name is None and DEFAULT_NAME in self._voices:
            name = DEFAULT_NAME
        elif name is None and self.model.setup.speakers > 1:
            name = next(iter(self._voices), None)
        if name is None or name not in self._voices:
            return None
        if name not in self._prompts:
            voice = self._voices[name]
            self._prompts[name] = self.prompt(voice.samples, voice.text, sample_rate=self.sample_rate)
        return self._prompts[name]

    def prompt_of(self, recording: Recording, text: str, language: str) -> Prompt:
        """Return a prompt from a corpus's clip, whose text has no markup. Raise an AudioError if it cannot be one."""
        words = Passage.of_corpus(self.tokenizer, text, language) if self.model.reads_prompts_text else None
        return self._prompt(recording, text, words, language)

    def language_of(self, text: str, default: str = "") -> str:
        """Return the language of the model's that most of the text's words show, or else `default`."""
        return main_language(text, self._checked_language(default), self.tokenizer.front_end)

    def check_takes_prompts(self) -> None:
        """Raise UserError if the model cannot take its voice from a recording."""
        if not self.model.takes_prompts():
            raise UserError("This model speaks only in the voices it was trained on. Leave out the prompt.")

    def speak(
        self,
        texts: Sequence[str],
        prompt: Prompt | None = None,
        *,
        language: str = "",
        lexicon: LexiconSource | None = None,
        seed: int = 0,
        speed: float = 1.0,
        steps: int | None = None,
        guidance: float | None = None,
        temperature: float | None = None,
        top_p: float | None = None,
        repetition_penalty: float | None = None,
        quality: float | None = None,
        speaker: str | None = None,
        names: Sequence[str] | None = None,
    ) -> Iterator[NDArray[np.float32]]:
        """Yield the samples of each text at `sample_rate`, in order, as they are made.

        Everything is checked before the first text is spoken, and a long one is split at sentences. A text's speech
        follows from `seed`, and not from its index or its neighbours. `lexicon` is a file, or a dict of words and how
        to say them. `names` are what an error calls the texts.
        """
        if isinstance(texts, str):
            raise UserError("texts is one string. Give a list of texts, such as [text].")
        words = read_lexicon(lexicon)
        names = names or [f"Text {number + 1}" if len(texts) > 1 else "The text" for number in range(len(texts))]
        utterances = [
            self.utterance(text, prompt, language=language, lexicon=words, seed=seed, speaker=speaker, name=name)
            for name, text in zip(names, texts, strict=True)
        ]
        options = SpeakOptions(speed, steps, guidance, temperature, top_p, repetition_penalty, quality=quality)
        return self.render(utterances, options)

    def stream(
        self,
        text: str,
        prompt: Prompt | None = None,
        *,
        language: str = "",
        lexicon: LexiconSource | None = None,
        seed: int = 0,
        speaker: str | None = None,
        **options: Any,
    ) -> Iterator[streaming.Piece]:
        """Yield the samples of one text in pieces, as they are made. The options are those of `speak`.

        The first piece is short, so that it comes soon. Each is an array whose `words` say when its words are spoken.
        """
        utterance = self.utterance(
            text, prompt, language=language, lexicon=lexicon, seed=seed, speaker=speaker, starts_short=True
        )
        return streaming.pieces(self.renderer(), self.begin(utterance, SpeakOptions(**options)))

    def begin(self, utterance: Utterance, options: SpeakOptions) -> streaming.Stream:
        """Check the options, and return the stream of an utterance, for a caller that speaks several together."""
        self._check(options)
        return streaming.Stream(self.renderer(), utterance, options)

    def utterance(
        self,
        text: str,
        prompt: Prompt | None = None,
        *,
        language: str = "",
        lexicon: LexiconSource | None = None,
        seed: int = 0,
        speaker: str | None = None,
        name: str = "The text",
        starts_short: bool = False,
    ) -> Utterance:
        """Check one text and its voice, and return them ready for `render`. Raise UserError if they cannot be said."""
        if not isinstance(prompt, Prompt | None):
            raise UserError(f"The prompt is {prompt!r}. Make one with synthesizer.prompt(audio, text).")
        if prompt:
            self.check_takes_prompts()
        speaker = self.known_name(speaker)
        language, words, number = self._checked_language(language), read_lexicon(lexicon), self.speaker_id(speaker)
        if prompt and speaker is not None:
            raise UserError("A speaker and a prompt are both given. Choose the voice by one of them.")
        prompt = prompt or self.voice(speaker)
        check_text(text, name)
        language = language or self.language_of(text)
        check_lexicon(self.tokenizer, words, language)
        script = Speller(self.tokenizer, language, words).script(text, name, starts_short)
        check_legible(self.tokenizer, script.passages, name, language)
        return Utterance(name, script, language, prompt, number, seed)

    def render(
        self, utterances: Sequence[Utterance], options: SpeakOptions | None = None
    ) -> Iterator[NDArray[np.float32]]:
        """Yield the samples of each utterance, in order. They share batches, whatever their voices and languages."""
        options = options or SpeakOptions()
        self._check(options)
        return self.renderer().waveforms(utterances, options)

    def waveforms(
        self, split: Sequence[list[str]], prompt: Prompt | None, language: str, seed: int, options: SpeakOptions
    ) -> Iterator[NDArray[np.float32]]:
        """Yield the speech of each text, given as its passages, for evaluation.

        No markup is read, and nothing refused.
        """
        scripts = [Script.of_corpus(self.tokenizer, passages, language) for passages in split]
        utterances = [Utterance("The text", script, language, prompt, options.speaker, seed) for script in scripts]
        return self.renderer(allows_cut_short=True).waveforms(utterances, options)

    def save(
        self,
        text: str,
        path: str | Path,
        prompt: Prompt | None = None,
        *,
        sample_rate: int | None = None,
        **options: Any,
    ) -> None:
        """Write one text as WAV, FLAC, MP3 or Opus, by the file's ending. The options are those of `speak`."""
        output_rate(format_of(Path(path)), sample_rate, self.sample_rate)
        check_replaceable(user_path(path))
        write_speech(user_path(path), next(self.speak([text], prompt, **options)), self.sample_rate, sample_rate)

    def objection_to(self, language: str) -> str | None:
        """Return the reason why the model cannot speak this language, or None if it can."""
        front_end = self.tokenizer.front_end
        return replace(front_end, languages=self.languages or front_end.languages).objection_to(language)

    def _tag(self, language: str, name: str) -> str:
        """Return the checked tag of a language.

        A model of phonemes also takes espeak-ng's voices, such as en-us-nyc.
        """
        is_voice = self.tokenizer.voice and language_tag(language) is None and has_voice(language)
        return language if is_voice else checked_tag(language, name)

    def _checked_language(self, language: str) -> str:
        tag = self._tag(language, "The language")
        if objection := self.objection_to(tag):
            raise UserError(objection)
        return tag

    def known_name(self, speaker: str | None) -> str | None:
        """Return a speaker's name in the Unicode form that the model has it in, or None if it asks for the default."""
        if not isinstance(speaker, str) or speaker in self.speakers:
            return speaker
        by_form = {DEFAULT_NAME: None} | {unicodedata.normalize("NFC", name): name for name in self.speakers}
        return by_form.get(unicodedata.normalize("NFC", speaker), speaker)

    def speaker_id(self, speaker: str | None) -> int:
        """Return the model's number for a speaker, or 0 for a stored voice. Raise UserError for an unknown one."""
        if speaker is None:
            return 0
        if speaker not in self.speakers:
            named = [name for name in self.speakers if name]
            advice = suggest(str(speaker), named) if named else "It has no named speakers, so leave that out."
            raise UserError(f"The speaker is {speaker!r}, whom this model does not know. {advice}")
        return 0 if self._voices else self.speakers.index(speaker)

    def _prompt(self, recording: Recording, text: str, words: Passage | None, language: str) -> Prompt:
        spoken = checked_prompt(recording, text if words else "")
        gain = max(1.0, _F5_PROMPT_RMS / rms(spoken.samples)) if self.tokenizer.is_from_f5 else 1.0
        samples = resample(spoken.samples * np.float32(gain), spoken.sample_rate, self.sample_rate)
        return replace(self.renderer().prompt(samples, words, language), gain=gain)

    def renderer(self, allows_cut_short: bool = False) -> Renderer:
        """Return the object that turns this model's checked texts into samples."""
        return Renderer(self.model, self.tokenizer, self.coder, allows_cut_short)

    def check_can_speak(self) -> None:
        """Raise UserError if the model is from before it learns to speak."""
        if not self._has_learned_to_speak:
            raise UserError(
                "This checkpoint is from a phase before the model learns to speak, and would give noise. "
                "Use a later one, or train it further."
            )

    def _check(self, options: SpeakOptions) -> None:
        """Raise UserError unless the model can speak, and with these options."""
        self.check_can_speak()
        for name, (low, high) in _OPTION_RANGES.items():
            value = getattr(options, name)
            if value is not None and not low <= value <= high:
                raise UserError(f"The {name.replace('_', ' ')} is {value}. Set it to a value from {low} to {high}.")
        if options.quality is not None and not self.model.setup.quality_scale:
            raise UserError(
                "This model was trained without data.quality_score, so it knows no quality. Leave that out."
            )
