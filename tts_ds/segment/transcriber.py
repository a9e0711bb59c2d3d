"""Transcribing clips with Whisper, and judging whether its text can be believed."""

import zlib
from collections import Counter
from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from tts_ds.errors import UserError
from tts_ds.pretrained.asr import whisper_code
from tts_ds.segment.pauses import RATE, Samples
from tts_ds.segment.texts.aligner import CtcAligner
from tts_ds.text.languages import tag_or_label
from tts_ds.text.normalize import normalize
from tts_ds.text.sentences import spoken_length
from tts_ds.utils.pretrained import Pretrained

# Whisper's own limits (Radford et al., 2022) on the mean log-probability, on "no speech" and on repetition.
_LEAST_LOG_PROBABILITY, _MOST_NO_SPEECH, _MOST_COMPRESSION = -1.0, 0.6, 2.4
# Speech is no slower and no faster than this.
_LETTERS_A_SECOND = 3, 32
_TOKENS_A_SECOND, _SPARE_TOKENS, _PROMPT_TOKENS = 35, 16, 4
# In these languages a letter takes Whisper a token or more, and it writes 440 tokens at most.
_COSTLY_LANGUAGES = {"am", "as", "bn", "bo", "gu", "hi", "hy", "ka", "km", "kn", "lo"}
_COSTLY_LANGUAGES |= {"ml", "mr", "my", "ne", "pa", "sa", "si", "ta", "te", "th"}
# A clip counts as being in another language than its recording if Whisper is this sure of that.
_SURE = 0.9
# Whisper invents words for song and for drowned speech. So a text whose mean log-probability is below the first is
# compared with the letters that an aligner hears, and only the second share of its letters may differ.
_SURE_LOG_PROBABILITY, _MOST_DISAGREEMENT = -0.3, 0.4


class Heard(NamedTuple):
    """A clip's text and language, and the reason to drop it, if there is one."""

    text: str
    language: str
    fault: str = ""
    # False if Whisper was unsure of the words.
    is_sure: bool = True


def longest_seconds(language: str) -> float:
    """Return the length of the longest clip that Whisper has enough tokens for in this language."""
    return 12 if language.partition("-")[0] in _COSTLY_LANGUAGES else 30


def is_confirmed(heard: Heard, samples: Samples, aligner: CtcAligner) -> bool:
    """Return whether an aligner hears about the same letters in a clip as Whisper wrote."""
    import jiwer

    written = "".join(aligner.letters.get(id_, "?") for id_ in aligner.spell(heard.text, heard.language))
    found = aligner.heard_text(aligner.emissions(samples)).replace(" ", "")
    return bool(written) and jiwer.cer(written, found) <= _MOST_DISAGREEMENT


class Transcriber:
    """A Whisper model that transcribes clips and finds their language."""

    def __init__(
        self, name: str, language: str, device: torch.device, aligner_for: Callable[[str, str], CtcAligner | None]
    ) -> None:
        """Load the model. `aligner_for` returns an aligner that can read a text in a language, if there is one."""
        self._aligner_for = aligner_for
        wanted = "a Whisper model: its folder, or a name such as openai/whisper-small"
        pretrained = Pretrained(name, "--asr", wanted, extra="segment", way_round="")
        if pretrained.part("AutoConfig").model_type != "whisper":
            raise pretrained.refusal("is no Whisper. A CTC model goes in --aligner")
        dtype = torch.float16 if device.type == "cuda" else torch.float32
        self.name, self.model = name, pretrained.model("AutoModelForSpeechSeq2Seq").to(device, dtype)
        self._features, self._tokenizer = pretrained.part("AutoFeatureExtractor"), pretrained.part("AutoTokenizer")
        settings = self.model.generation_config
        tokens = getattr(settings, "lang_to_id", {}) if getattr(settings, "is_multilingual", False) else {}
        self._languages = {token.strip("<|>"): id_ for token, id_ in tokens.items()}
        self._given, self._given_code = language, whisper_code(language)
        if language and self._given_code not in (self._languages or ["en"]):
            raise UserError(f"--language is {language}, which {name} does not know. Give another --asr, or texts.")

    @torch.inference_mode()
    def transcribe(self, clips: Sequence[Samples], votes: Counter[str]) -> list[Heard]:
        """Transcribe a batch of clips of one recording.

        `votes` holds the recording's votes for its language so far, and these clips add theirs.
        """
        model, settings = self.model, self.model.generation_config
        inputs = self._features(list(clips), sampling_rate=RATE, return_tensors="pt").input_features
        encoded = model.get_encoder()(inputs.to(model.device, model.dtype))
        start = torch.full((len(clips), 1), settings.decoder_start_token_id, device=model.device)
        first = model(encoder_outputs=encoded, decoder_input_ids=start).logits[:, 0].float()
        no_speech = first.softmax(1)[:, settings.no_timestamps_token_id - 1].tolist()
        codes = self._codes(first, votes)
        task = {"language": codes, "task": "transcribe"} if self._languages else {}
        limit = _SPARE_TOKENS + round(_TOKENS_A_SECOND * max(map(len, clips)) / RATE)
        output = model.generate(
            encoder_outputs=encoded, do_sample=False, num_beams=1, return_timestamps=False,
            max_new_tokens=min(limit, model.config.max_target_positions - 2 * _PROMPT_TOKENS),
            force_unique_generate_call=True, return_dict_in_generate=True, output_logits=True, **task,
        )  # fmt: skip
        tokens = output.sequences[:, -len(output.logits) :]
        steps = zip(output.logits, tokens.T, strict=True)
        chances = torch.stack(
            [logits.float().log_softmax(1).gather(1, chosen[:, None])[:, 0] for logits, chosen in steps], 1
        )
        rows = zip(tokens.tolist(), chances.tolist(), no_speech, codes, clips, strict=True)
        return [self._checked(self._judged(*row[:-1], seconds=len(row[-1]) / RATE), row[-1]) for row in rows]

    def _checked(self, heard: Heard, samples: Samples) -> Heard:
        """Return a clip's text, marked for dropping if Whisper was unsure of it and an aligner hears something else."""
        if heard.fault or heard.is_sure:
            return heard
        aligner = self._aligner_for(heard.text, heard.language)
        if aligner is None or is_confirmed(heard, samples, aligner):
            return heard
        return heard._replace(fault="doubtful_text")

    def _codes(self, first: Tensor, votes: Counter[str]) -> list[str]:
        """Return Whisper's code for each clip's language, given the logits of its first token."""
        if not self._languages:
            return ["en"] * len(first)
        names, shares = list(self._languages), first[:, list(self._languages.values())].softmax(1)
        votes.update(dict(zip(names, shares.sum(0).tolist(), strict=True)))
        usual = self._given_code or votes.most_common(1)[0][0]
        return [names[int(share.argmax())] if share.max() >= _SURE else usual for share in shares]

    def _judged(self, tokens: list[int], chances: list[float], no_speech: float, code: str, seconds: float) -> Heard:
        """Return a clip's text, marked for dropping if it is in the wrong language or shows signs of being invented."""
        end = self._tokenizer.eos_token_id
        count = tokens.index(end) if end in tokens else len(tokens)
        # The tokens of text come before all others in Whisper's vocabulary.
        text = normalize(self._tokenizer.decode([token for token in tokens[:count] if token < end]))
        if self._given and code != self._given_code:
            return Heard(text, tag_or_label(code), "other_language")
        log_probability = sum(chances[: count + 1]) / (count + 1)
        is_believed = (
            count < len(tokens)
            and log_probability >= _LEAST_LOG_PROBABILITY
            and no_speech <= _MOST_NO_SPEECH
            and len(text) <= _MOST_COMPRESSION * len(zlib.compress(bytes(ord(letter) % 256 for letter in text)))
            and _LETTERS_A_SECOND[0] <= spoken_length(text) / seconds <= _LETTERS_A_SECOND[1]
            # It describes music and noise in brackets.
            and not any(mark in text for mark in "[]♪*\ufffd")
            and not text.startswith("(")
        )
        fault = "" if is_believed else "doubtful_text"
        return Heard(text, self._given or tag_or_label(code), fault, log_probability >= _SURE_LOG_PROBABILITY)
