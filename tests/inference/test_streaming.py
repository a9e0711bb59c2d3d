"""Synthesizer.stream, named voices, and files of other formats."""

import dataclasses
import itertools
import re

import numpy as np
import pytest
import torch

from tests.harness.ranks import ROOT
from tests.models.tiny import RATE, tiny_model
from tests.support.bundles import LETTERS, phoneme_tokenizer, tiny_bundle, write_voices
from tests.support.recordings import audio_bytes, tone
from tts_ds import Synthesizer, UserError
from tts_ds.audio.decode import read_recording
from tts_ds.cli import main
from tts_ds.inference.words import timed_words
from tts_ds.text.front_end import FrontEnd
from tts_ds.text.speller import Speller
from tts_ds.text.tokenizer import Tokenizer

LONG = "one two, three four five six. " * 3 + "seven eight nine ten " * 7 + "the end."


def synthesizer_of(name, *keys):
    return Synthesizer(tiny_model(ROOT / f"tests/tiny-{name}.yaml", keys, LETTERS.size), LETTERS)


def test_the_first_piece_is_short_comes_alone_and_lends_its_voice(monkeypatch):
    synthesizer, requests = synthesizer_of("flow"), []
    speak = synthesizer.model.speak_requests
    monkeypatch.setattr(
        synthesizer.model, "speak_requests", lambda asked, *rest: requests.extend(asked) or speak(asked, *rest)
    )
    stream = synthesizer.stream(LONG)
    pieces = [next(stream)]
    assert [LETTERS.decode(request.tokens) for request in requests] == ["one two, three four five six."]
    pieces += stream
    assert len(pieces) == 3 and requests[1].prompt is requests[2].prompt
    assert requests[1].prompt.tokens == requests[0].tokens
    assert all(
        abs(before[-1]) < 0.03 * np.abs(before[-40:]).max() and after[0] == 0
        for before, after in itertools.pairwise(pieces)
    )


@pytest.mark.parametrize("name", ["flow", "vits", "gradtts", "styletts2"])
def test_every_word_has_its_time_in_order_and_within_its_piece(name):
    text, start = "[pause 0.3] one two, three. [pause 1] four", 0
    pieces = list(synthesizer_of(name).stream(text, speed=1.5))
    words = [word for piece in pieces for word in piece.words]
    assert [word.text for word in words] == ["one", "two,", "three.", "four"]
    assert words[0].start >= 0.3 - 1e-4 and words[3].start - words[2].end >= 1 - 1e-4
    for piece in pieces:
        times = [start, *(time for word in piece.words for time in word[1:]), start := start + len(piece) / RATE]
        assert min(np.diff(times)) > -1e-4


def test_words_that_espeak_runs_together_are_parted():
    tokenizer = phoneme_tokenizer().for_speaking()
    (passage,) = Speller(tokenizer, "en").script("Out of the way, in a box.", "It").passages
    words = timed_words(tokenizer, passage, "en", range(len(passage.tokens) + 1))
    said = [tokenizer.decode(passage.tokens[word.start : word.end]) for word in words]
    assert said == ["ˌaʊɾ", "əv", "ðə", "wˈeɪ", "ɪn", "ɐ", "bˈɑːks"]


@pytest.mark.parametrize(
    ("start", "first"),
    [
        ("Hello there. Thank you for calling us today and", "Hello there."),
        ("Call us at 555 123 4567 or 555 765 4321 and", None),
        ("The years from 1990 – 1995 were", None),
        ("Go to https://www.example.com/products/summer-sale/index.html now", "Go to"),
        ("so " * 59 + "from 9 am – 5 pm or pages 10 – 15", None),
    ],
)
def test_no_cut_changes_what_is_said(start, first):
    tokenizer = Tokenizer(LETTERS.model, FrontEnd(normalizer="standard", language="en")).for_speaking()
    text = start + " and so on" * 12
    said = [passage.reading.text for passage in Speller(tokenizer, "en").script(text, "It", True).passages]
    assert " ".join(said) == tokenizer.front_end.normalized(text, "en")
    assert len(said) > 1 and first in (None, said[0])


@pytest.mark.parametrize("durations", ["drawn", "mean"])
@pytest.mark.parametrize("speed", [0.25, 4])
def test_later_passages_keep_any_speed(durations, speed):
    synthesizer = synthesizer_of("flow", f"model.durations={durations}")
    usual, found = (len(list(synthesizer.stream(LONG[:130], speed=each, temperature=0))[1]) for each in (1, speed))
    assert found * speed == pytest.approx(usual, rel=0.25)


def test_a_voice_is_found_in_any_unicode_form(voiced, tmp_path):
    voices = write_voices(tmp_path / "voices", ["anna", "zoe\u0308"])
    assert main(["export", str(voiced / "plain"), str(tmp_path / "out"), "--voices", str(voices)]) == 0
    synthesizer = Synthesizer.load(tmp_path / "out")
    prompts = [synthesizer.utterance("to", speaker=name).prompt for name in ("zo\xeb", "zoe\u0308", "default", "anna")]
    assert prompts[0] is prompts[1] is not prompts[2] is prompts[3]


def test_a_short_text_is_streamed_as_it_is_spoken():
    synthesizer = synthesizer_of("flow")
    (piece,) = synthesizer.stream("one two", seed=3, temperature=0.5)
    assert np.array_equal(piece, next(synthesizer.speak(["one two"], seed=3, temperature=0.5)))
    with pytest.raises(UserError, match="speed is 9"):
        synthesizer.stream("one", speed=9)


def test_lm_streams_within_a_sentence_the_samples_that_it_would_speak(monkeypatch):
    synthesizer = synthesizer_of("lm", "model.max_seconds_per_token=1")
    generation_of = synthesizer.model._generation

    def ending_after_three_seconds(*arguments):
        generation = generation_of(*arguments)
        choose = generation._choose

        def chosen(book, scores):
            scores = scores.clone()
            if not book:
                scores[:, -1] = 1e4 if generation._frame == 60 else -torch.inf
            return choose(book, scores)

        generation._choose = chosen
        return generation

    monkeypatch.setattr(synthesizer.model, "_generation", ending_after_three_seconds)
    pieces, (whole,) = list(synthesizer.stream("one two")), synthesizer.speak(["one two"])
    assert len(pieces) >= 6 and len(pieces[0]) < 0.5 * RATE
    np.testing.assert_allclose(np.concatenate(pieces), whole, atol=1e-3)


@pytest.fixture(scope="module")
def voiced(tmp_path_factory):
    folder = tmp_path_factory.mktemp("voiced")
    words = ["export", tiny_bundle(folder / "plain"), folder / "bundle", "--voices", write_voices(folder / "voices")]
    assert main(list(map(str, words))) == 0
    return folder


def test_a_stored_voice_speaks_as_its_recording_would(voiced):
    synthesizer = Synthesizer.load(voiced / "bundle")
    assert synthesizer.speakers == ("anna", "bo") and "anna, bo" in (voiced / "bundle/README.md").read_text()
    anna, bo = (synthesizer.prompt(voiced / f"voices/{name}.wav", "one two") for name in synthesizer.speakers)
    for prompt, name in ((anna, "anna"), (bo, "bo"), (anna, None)):
        assert np.array_equal(next(synthesizer.speak(["to"], prompt)), next(synthesizer.speak(["to"], speaker=name)))
    with pytest.raises(UserError, match="Did you mean anna"):
        synthesizer.speak(["to"], speaker="ana")
    with pytest.raises(UserError, match="both given"):
        synthesizer.speak(["to"], anna, speaker="bo")
    synthesizer.model.setup = dataclasses.replace(synthesizer.model.setup, speakers=1)
    assert synthesizer.voice() is None


@pytest.mark.parametrize(
    ("file", "content", "message"),
    [
        ("cy.wav", audio_bytes(tone()), "cy .* has no words"),
        ("cy.txt", b"one", "cy.txt has no recording"),
        ("bo.flac", audio_bytes(tone(), container="FLAC"), "has both bo"),
        ("bo.wav", audio_bytes(tone() * 0), "The voice bo .* -60 dB"),
        ("bo.txt", "один".encode(), "The voice bo .* cannot be used"),
    ],
    ids=["no words", "no recording", "two recordings", "silent", "other letters"],
)
def test_a_voice_that_cannot_prompt_is_named_and_nothing_is_written(voiced, tmp_path, capsys, file, content, message):
    (write_voices(tmp_path / "voices") / file).write_bytes(content)
    assert main(["export", str(voiced / "plain"), str(tmp_path / "out"), "--voices", str(tmp_path / "voices")]) == 2
    assert re.search(message, capsys.readouterr().err) and not (tmp_path / "out").exists()


@pytest.mark.parametrize("ending", ["wav", "flac", "mp3", "opus"])
def test_a_file_has_the_format_of_its_ending_and_replaces_only_speech(voiced, tmp_path, ending):
    synthesizer, path = Synthesizer.load(voiced / "bundle"), tmp_path / f"a.{ending}"
    seconds = len(next(synthesizer.speak(["one two three"]))) / RATE
    synthesizer.save("one", path)
    assert (
        main(["synth", str(voiced / "bundle"), "--text", "one two three", "--out", str(path), "--sample-rate", "48000"])
        == 0
    )
    recording = read_recording(path, 100)
    assert (recording.sample_rate, recording.seconds) == (48_000, pytest.approx(seconds, abs=0.03))
    assert recording.extension in (ending, "ogg")
    path.write_bytes(audio_bytes(tone(), container="FLAC"))
    with pytest.raises(UserError, match="is not replaced"):
        synthesizer.save("one", path)
    with pytest.raises(UserError, match="opus cannot hold"):
        synthesizer.save("one", tmp_path / "b.opus", sample_rate=44_100)
