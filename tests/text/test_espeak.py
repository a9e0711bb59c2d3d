import shutil
import subprocess
import sys

import espeakng_loader
import pytest

from tts_ds.config.schema import TextConfig
from tts_ds.errors import UserError
from tts_ds.text.front_end import FrontEnd
from tts_ds.text.phonetics.espeak import speak


def test_more_words_take_longer():
    (short, rate), (long, _) = speak("one"), speak("one two three four five")
    assert 0.1 * rate < len(short) < len(long) / 2
    assert 0.1 < abs(long).max() <= 1


def test_an_unknown_voice_is_named():
    with pytest.raises(UserError, match="qqq"):
        speak("hello", "qqq")


def test_the_wheel_works_from_a_deep_folder(tmp_path):
    data = shutil.copytree(espeakng_loader.get_data_path(), tmp_path / ("deep" * 60) / "espeak-ng-data")
    script = (
        "import sys, pathlib, tts_ds.text.phonetics.espeak as espeak\n"
        "print(len(espeak._Engine(sys.argv[1], pathlib.Path(sys.argv[2])).speak('hello', 'en-us')))"
    )
    command = [sys.executable, "-c", script, espeakng_loader.get_library_path(), data]
    assert int(subprocess.run(command, capture_output=True, check=True).stdout) > 4000


def test_a_model_keeps_the_version_that_it_was_trained_with(monkeypatch):
    state = FrontEnd("en-us").state()
    older = FrontEnd.stored(TextConfig(phonemes="en-us", normalizer="none"), state | {"espeak": "1.0"})
    assert older.state()["espeak"] == "1.0"
    with pytest.raises(UserError, match=f"needs espeak-ng 1.0.*TTS_DS_ESPEAK_VERSION={state['espeak']}"):
        older.spelled("hello")
    monkeypatch.setenv("TTS_DS_ESPEAK_VERSION", state["espeak"])
    assert older.spelled("hello") == "həlˈoʊ"
