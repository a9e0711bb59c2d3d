"""Calling espeak-ng through ctypes: the espeakng-loader wheel's library, or the system's if a model needs that."""

import ctypes
import ctypes.util
import os
import re
import tempfile
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import cache, lru_cache
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from tts_ds.errors import ExplainedError, UserError

# From espeak-ng's speak_lib.h.
_SYNCHRONOUS_OUTPUT = 2
_DO_NOT_EXIT = 0x8000
_BY_CHARACTER = 1
_UTF8 = 1
_IPA = 2
_READS_PHONEMES = 0x100
_Callback = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.POINTER(ctypes.c_short), ctypes.c_int, ctypes.c_void_p)

# espeak-ng keeps the path of its data in a buffer of 160 bytes, and cuts off what does not fit.
_LONGEST_DATA_PATH = 120
_LANGUAGE_CODE = re.compile(r"[A-Za-z]{2,3}(-[A-Za-z0-9]{1,12}){0,4}")
# The library has one global state.
_LOCK = threading.Lock()
# This environment variable names a version to use in place of the one that a model was trained with.
VERSION_VARIABLE = "TTS_DS_ESPEAK_VERSION"
_WANTED_VERSION: ContextVar[str | None] = ContextVar("espeak_version", default=None)
_Result = TypeVar("_Result")


@contextmanager
def using(wanted_version: str | None) -> Iterator[None]:
    """Send this thread's calls to the espeak-ng of this version. None stands for the default one."""
    token = _WANTED_VERSION.set(wanted_version)
    try:
        yield
    finally:
        _WANTED_VERSION.reset(token)


def cached_by_version(function: Callable[..., _Result]) -> Callable[..., _Result]:
    """Cache a function that asks espeak-ng, apart for each version of it."""
    cached = lru_cache(maxsize=1 << 16)(lambda _version, *arguments: function(*arguments))
    return lambda *arguments: cached(_WANTED_VERSION.get(), *arguments)


def speak(text: str, voice: str = "en-us") -> tuple[NDArray[np.float32], int]:
    """Synthesise the text with espeak-ng, and return its samples, as (samples,), and their rate."""
    with _LOCK:
        engine = _engine()
        return engine.speak(text, voice), engine.sample_rate


def phonemes(text: str, voice: str, in_ipa: bool = True) -> str:
    """Return the text in IPA or in espeak-ng's notation, with stress marks and without punctuation."""
    with _LOCK:
        return _engine().phonemes(text, voice, _IPA if in_ipa else 0)


def ipa_of_notation(notation: str, voice: str) -> str:
    """Return the IPA for a word in espeak-ng's own notation, such as h@l'oU. It ends at any symbol that is unknown."""
    with _LOCK:
        engine = _engine()
        with engine.reading_phonemes(voice):
            return engine.phonemes(f"[[{notation}]]", voice, _IPA)


def has_voice(voice: str) -> bool:
    """Return whether espeak-ng has a voice for this language code."""
    with _LOCK:
        return _engine().try_voice(voice)


def version() -> str:
    """Return the version of the espeak-ng that is in use."""
    with _LOCK:
        return _engine().version


class _VoiceRequest(ctypes.Structure):
    """The C structure espeak_VOICE, of which only the languages are filled in."""

    _fields_ = (("name", ctypes.c_char_p), ("languages", ctypes.c_char_p), ("others", ctypes.c_uint64 * 4))


class _Engine:
    """A loaded copy of the espeak-ng library."""

    def __init__(self, library: str, data: Path | None) -> None:
        self._library = ctypes.CDLL(library)
        if data and len(os.fsencode(data)) > _LONGEST_DATA_PATH:
            self._link_folder = tempfile.TemporaryDirectory()
            link = Path(self._link_folder.name, data.name)
            link.symlink_to(data)
            data = link
        folder = os.fsencode(data) if data else None
        self.sample_rate: int = self._library.espeak_Initialize(_SYNCHRONOUS_OUTPUT, 0, folder, _DO_NOT_EXIT)
        if self.sample_rate <= 0:
            raise OSError(f"{library} cannot find its data")
        self._voice: str | None = None
        self._pieces: list[bytes] = []
        self._callback = _Callback(self._receive)  # kept, or it would be freed while the library still calls it
        self._library.espeak_SetSynthCallback(self._callback)
        self._library.espeak_TextToPhonemes.restype = self._library.espeak_Info.restype = ctypes.c_char_p
        self.version: str = self._library.espeak_Info(None).decode()

    def phonemes(self, text: str, voice: str, mode: int) -> str:
        self._choose(voice)
        encoded = ctypes.create_string_buffer(text.replace("\0", " ").encode(errors="replace"))
        # Each call reads one clause and moves the pointer on, to null at the end.
        rest, clauses = ctypes.c_void_p(ctypes.addressof(encoded)), []
        while rest:
            clauses.append(self._library.espeak_TextToPhonemes(ctypes.byref(rest), _UTF8, mode) or b"")
        return b" ".join(clauses).decode(errors="ignore").strip()

    @contextmanager
    def reading_phonemes(self, voice: str) -> Iterator[None]:
        # Only a call that speaks can set this option, and it lasts until the next such call.
        self.speak("", voice, _READS_PHONEMES)
        try:
            yield
        finally:
            self.speak("", voice)

    def try_voice(self, voice: str) -> bool:
        if voice != self._voice and _LANGUAGE_CODE.fullmatch(voice):
            # By language, never by name, which espeak-ng would take for the path of a file.
            request = _VoiceRequest(languages=voice.encode())
            self._voice = None if self._library.espeak_SetVoiceByProperties(ctypes.byref(request)) else voice
        return voice == self._voice

    def _choose(self, voice: str) -> None:
        if not self.try_voice(voice):
            raise UserError(
                f"espeak-ng has no voice for the language {voice!r}. Use a code such as en-us or ru, "
                "in text.phonemes and in the corpus."
            )

    def speak(self, text: str, voice: str, flags: int = 0) -> NDArray[np.float32]:
        self._choose(voice)
        self._pieces.clear()
        encoded = text.replace("\0", " ").encode()
        size = ctypes.c_size_t(len(encoded) + 1)
        if status := self._library.espeak_Synth(encoded, size, 0, _BY_CHARACTER, 0, _UTF8 | flags, None, None):
            raise ExplainedError(f"espeak-ng failed on {text!r} with status {status}. Reinstall it.")
        return np.divide(np.frombuffer(b"".join(self._pieces), np.int16), 32768, dtype=np.float32)

    def _receive(self, samples: Any, count: int, _events: int) -> int:
        if samples and count > 0:
            self._pieces.append(ctypes.string_at(samples, count * ctypes.sizeof(ctypes.c_short)))
        return 0


def _engine() -> _Engine:
    """Return the engine of the version that is wanted, or else the wheel's, or else the system's."""
    wanted = os.environ.get(VERSION_VARIABLE) or _WANTED_VERSION.get()
    found = []
    for load in (_wheel_engine, _system_engine):
        if engine := load():
            if wanted in (None, engine.version):
                return engine
            found.append(engine.version)
    if not found:
        raise UserError(
            "espeak-ng cannot be loaded. Run `pip install espeakng-loader`, or install the system's package."
        )
    raise UserError(
        f"The model needs espeak-ng {wanted}, and this machine has {' and '.join(found)}, whose phonemes differ in "
        f"some words. Install that version, or accept the differences with {VERSION_VARIABLE}={found[0]}."
    )


@cache
def _wheel_engine() -> _Engine | None:
    # Both libraries have the same name, so once the wheel's is loaded the system's can no longer be asked for.
    _system_library()
    with suppress(ImportError, OSError, RuntimeError):
        import espeakng_loader

        return _Engine(espeakng_loader.get_library_path(), Path(espeakng_loader.get_data_path()))
    return None


@cache
def _system_engine() -> _Engine | None:
    with suppress(OSError):
        if library := _system_library():
            return _Engine(library, None)
    return None


@cache
def _system_library() -> str | None:
    """Load the system's library, if there is one, and return its name."""
    with suppress(OSError):
        if name := ctypes.util.find_library("espeak-ng"):
            ctypes.CDLL(name)
            return name
    return None
