"""The body of a request for speech, and the stream that it asks for."""

import base64
import binascii
import re
from typing import Literal

from pydantic import BaseModel, ConfigDict, Field

from tts_ds.contract import Prompt, SpeakOptions
from tts_ds.errors import UserError
from tts_ds.inference.streaming import Stream
from tts_ds.inference.synthesizer import Synthesizer

MAX_CHARACTERS = 4096
# Thirty seconds of 48 kHz stereo in base64.
MAX_BODY_BYTES = 8 << 20
# Clients that know no other names get the model's default voice for these.
OPENAI_VOICES = (
    "alloy", "ash", "ballad", "cedar", "coral", "echo", "fable", "marin", "nova", "onyx", "sage", "shimmer", "verse",
)  # fmt: skip
DEFAULT_VOICE = "default"
_DATA_URL = re.compile(r"data:[^,]{0,100};base64,")
_LONGEST_NAME = 200


class VoiceId(BaseModel):
    id: str = Field(max_length=_LONGEST_NAME)


class SpeechRequest(BaseModel):
    """The fields of OpenAI's `POST /v1/audio/speech`, and then our own."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)

    model: str | None = None
    input: str = Field(max_length=MAX_CHARACTERS)
    voice: str | VoiceId | None = None
    instructions: str | None = None
    response_format: Literal["mp3", "opus", "aac", "flac", "wav", "pcm"] | None = None
    speed: float | None = None
    stream_format: Literal["audio", "sse"] | None = None

    language: str | None = Field(None, max_length=_LONGEST_NAME)
    seed: int = Field(0, ge=0, lt=1 << 63)
    temperature: float | None = None
    quality: float | None = None
    sample_rate: int | None = None
    # A recording of the voice to imitate, as base64 or a data URL, with its words.
    ref_audio: str | None = None
    ref_text: str | None = None

    def stream(self, synthesizer: Synthesizer) -> Stream:
        """Check the request against the model, and return its stream. Raise UserError if it cannot be spoken."""
        if self.instructions and self.instructions.strip():
            raise UserError("This model cannot follow instructions. Leave them out.")
        language, speaker = self.language or "", self._speaker(synthesizer)
        utterance = synthesizer.utterance(
            self.input,
            self._prompt(synthesizer),
            language=language,
            seed=self.seed,
            speaker=speaker,
            name="The input",
            starts_short=True,
        )
        speed = 1.0 if self.speed is None else self.speed
        return synthesizer.begin(utterance, SpeakOptions(speed, temperature=self.temperature, quality=self.quality))

    def _speaker(self, synthesizer: Synthesizer) -> str | None:
        name = self.voice.id if isinstance(self.voice, VoiceId) else self.voice
        if not name or (name not in synthesizer.speakers and name in (DEFAULT_VOICE, *OPENAI_VOICES)):
            return None
        # A client must name some voice, even beside a recording.
        return None if self.ref_audio and name in (DEFAULT_VOICE, *OPENAI_VOICES) else name[:_LONGEST_NAME]

    def _prompt(self, synthesizer: Synthesizer) -> Prompt | None:
        if not self.ref_audio:
            if self.ref_text:
                raise UserError("ref_text is the words of a recording. Give that as ref_audio, or leave out both.")
            return None
        header = _DATA_URL.match(self.ref_audio)
        try:
            content = base64.b64decode("".join(self.ref_audio[header.end() if header else 0 :].split()), validate=True)
        except (binascii.Error, ValueError) as error:
            raise UserError(
                "ref_audio is not base64. Send the recording's own bytes: no path or URL is opened."
            ) from error
        if self.ref_text is None and synthesizer.model.reads_prompts_text and synthesizer.model.takes_prompts():
            raise UserError("This model needs the words that are said in ref_audio. Give them as ref_text.")
        return synthesizer.prompt(
            content, self.ref_text, synthesizer.language_of(self.ref_text or "", self.language or "")
        )
