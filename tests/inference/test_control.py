"""Lexicons, phonemes, pauses, tags and languages, from a text to what the model is given and what is heard."""

import dataclasses
import io
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import soundfile
import torch

from tests.harness.ranks import ROOT
from tests.models.tiny import tiny_model
from tts_ds.cli import main
from tts_ds.config.schema import TextConfig
from tts_ds.contract import SpeakOptions, Speech
from tts_ds.errors import UserError
from tts_ds.inference.synthesizer import Synthesizer
from tts_ds.nn.packing import Packing
from tts_ds.nn.tokens import LanguageEmbedding, Tokens
from tts_ds.text.front_end import FrontEnd
from tts_ds.text.phonetics import phonemes
from tts_ds.text.speller import Speller
from tts_ds.text.tokenizer import Tokenizer

CORPUS = {
    "en": "The quick brown fox jumps over a lazy dog, and she thought of Microsoft Teams. Why measure good water? Hi!",
    "ru": "Съешь же ещё этих мягких французских булок, да выпей чаю. Привет, откройте окно в городе, как дела? Я тут.",
}
VOICE = np.sin(np.arange(8000, dtype=np.float32)) / 9


def synthesizer_for(*languages, voice="en-us", tags=(), keys=()):
    """Its model has random weights, and has met just the symbols of its languages' sentences, and its first tag."""
    front_end = FrontEnd(voice, normalizer="standard", language=languages[0], languages=languages, tags=tags)
    met = " ".join([*(front_end.spelled(CORPUS[language], language) for language in languages), *tags[:1]])
    untrained = Tokenizer(Tokenizer.train(TextConfig(), Counter(met + phonemes.INVENTORY), []).model, front_end)
    tokenizer = Tokenizer(untrained.model, front_end, set(range(untrained.size)) - set(untrained.encode_spelled(met)))
    return Synthesizer(tiny_model("flow-tiny", ["model.steps=1", *keys], tokenizer.size, languages), tokenizer)


@pytest.fixture(scope="module")
def both():
    return synthesizer_for("en", "ru", tags=("[laugh]", "[clears throat]"))


def given(synthesizer, text, *prompt, **options):
    """For each passage, the runs of symbols that the text encoder gets in one language, with that language."""
    passages, names = [], ("", *synthesizer.languages)

    def record(_, inputs):
        tokens = inputs[0].tokens
        for index, ids in enumerate(tokens.packing.split(tokens.ids)):
            runs = []
            for token, language in zip(ids.tolist(), tokens.languages[index].expand(tokens.packing.longest)):  # noqa: B905
                if token and (not runs or runs[-1][1] != names[language]):
                    runs.append(["", names[language]])
                if token:
                    runs[-1][0] += synthesizer.tokenizer.symbols[token - 1]
            passages.append([(symbols.strip(), language) for symbols, language in runs])

    with synthesizer.model.text.register_forward_pre_hook(record):
        list(synthesizer.speak([text], *prompt, **options))
    # The encoder runs a second time, without the text, for guidance.
    return passages[0]


def symbols(synthesizer, text, **options):
    return " ".join(run for run, _ in given(synthesizer, text, **options))


@pytest.mark.parametrize(
    ("text", "language", "expected"),
    [
        ("Откройте Microsoft Teams.", "ru", [("ʌtkrˈojtʲi", "ru"), ("mˈaɪkɹəsˌɑːft tˈiːmz", "en"), (".", "ru")]),
        ("Я в Teams", "ru", [("ˈja v", "ru"), ("tˈiːmz", "en")]),
        ("She said привет to me", "en", [("ʃiː sˈɛd", "en"), ("prʲivʲˈet", "ru"), ("tə mˌiː", "en")]),
        ("She said привет", "", [("ʃiː sˈɛd", "en"), ("prʲivʲˈet", "ru")]),
        ("Я тут 2", "", [("ˈja tˈut dvˈɑ", "ru")]),
        ("She said", "", [("ʃiː sˈɛd", "")]),
    ],
)
def test_each_word_is_said_in_its_own_language(both, text, language, expected):
    assert given(both, text, language=language) == expected


def test_a_model_of_letters_gives_each_word_its_language_too():
    letters = synthesizer_for("ru", "en", voice=None)
    assert given(letters, "Откройте окно Teams", language="ru") == [("откройте окно", "ru"), ("Teams", "en")]


@pytest.mark.parametrize("keys", [[], ["model.alignment=filler"]])
def test_a_prompt_keeps_its_language(keys):
    synthesizer = synthesizer_for("en", "ru", keys=keys)
    for language in ("en", ""):
        prompt = synthesizer.prompt(VOICE, "The dog.", language, sample_rate=8000)
        assert given(synthesizer, "Я тут", prompt, language="ru") == [("ðə dˈɑːɡ.", "en"), ("ˈja tˈut", "ru")]


def test_a_language_for_each_token_adds_what_one_for_the_clip_does():
    embedding, cpu = LanguageEmbedding(2, 4), torch.device("cpu")
    torch.nn.init.normal_(embedding.weight)
    plain = Tokens.of_texts([[1, 2, 3], [4]], cpu, language=2)
    mixed = plain.in_languages([[1, 2, 2], [2]])
    for widen, differing in ((Tokens.with_edges, 2), (Tokens.with_blanks, 3)):
        one, other = (embedding(tokens.languages, tokens.packing) for tokens in (widen(plain), widen(mixed)))
        assert (one != other).any(1).tolist() == [True] * differing + [False] * (len(one) - differing)
    assert embedding(mixed.languages, Packing(torch.tensor([9, 9]), cpu)).shape == (18, 4)


def test_the_command_takes_a_prompts_language_and_a_lexicon(both, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(Synthesizer, "load", lambda *_, **__: both)
    soundfile.write("voice.wav", VOICE, 8000)
    (tmp_path / "words.csv").write_text("окно,дела\n")
    prompt = both.prompt("voice.wav", "The 2 dogs.", "en")
    both.save("Как дела?", "expected.wav", prompt, language="ru")
    command = ["synth", "model", "--text", "Как окно?", "--language", "ru", "--lexicon", "words.csv", "--out", "a.wav"]
    for flags in (["--prompt-language", "English"], []):
        assert main([*command, "--prompt", "voice.wav", "--prompt-text", "The 2 dogs.", *flags]) == 0
        assert (tmp_path / "a.wav").read_bytes() == (tmp_path / "expected.wav").read_bytes()
    assert main([*command, "--prompt-language", "en"]) == 2


def test_a_language_that_the_model_lacks_takes_its_nearest_phonemes(both):
    russian, english = synthesizer_for("ru", voice="ru"), synthesizer_for("en")
    assert russian.tokenizer.spelled("Microsoft") == "mˈaɪkɹəsˌɒft"
    assert Speller(russian.tokenizer).transcript("Я в Microsoft", "").spelled == "ˈja v mˈaɪkresoft"
    assert Speller(english.tokenizer).transcript("She said хлеб", "").spelled == "ʃiː sˈɛd hliˈep"
    with pytest.raises(UserError, match="cannot read 'Привет'"):
        english.speak(["Привет, Teams"])
    prompt = both.prompt(VOICE, "Une rue.", "fr", sample_rate=8000)
    assert both.tokenizer.decode(prompt.tokens) == "yn ɹˈy."


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("a [[təˈmɑːtoʊ]], he said", "ɐ təmˈɑːtoʊ, hiː sˈɛd"),
        ("a /təˈmɑː.toʊ/", "ɐ təmˈɑːtoʊ"),
        ("[[h@l'oU]]!", "həlˈoʊ!"),
        ("the [[ˈæpəl, ɡriːn]]", "ðɪ ˈæpəl, ɡɹiːn"),
        ("Dr. [[wɪn]]'s dog", "dˈɑːktɚ wɪnz dˈɑːɡ"),
        ("Hi [Laugh] dog", "hˈaɪ [laugh] dˈɑːɡ"),
    ],
)
def test_phonemes_and_tags_reach_the_model_among_their_neighbours(both, text, expected):
    assert symbols(both, text) == expected


@pytest.mark.parametrize("written", ["[[h ə ˈl oʊ]]", "[[/həˈloʊ/]]", "[həˈloʊ]"])
def test_phonemes_may_be_written_as_in_any_dictionary(both, written):
    assert symbols(both, written) == "həlˈoʊ"


def test_phonemes_take_a_plural(both):
    assert symbols(both, "[[dɑːɡ]]s") == "dɑːɡz"


@pytest.mark.parametrize(("word", "message"), [("wɪn", "looks like IPA"), ("М\x6fсква", "Latin and Cyrillic")])
def test_a_word_that_would_be_said_letter_by_letter_is_refused(both, word, message):
    with pytest.raises(UserError, match=message):
        both.speak([f"Go to {word} now."])


def test_a_lexicon_changes_its_words_and_no_others(both):
    lexicon = {"SQL": "sequel", "Nguyen": "/wɪn/", "New Teams": "tiːm", "pause": "dog", "laugh": "dog"}
    assert symbols(both, "sql for NGUYEN's new  teams [laugh]", lexicon=lexicon) == symbols(
        both, "sequel for [[wɪnz]] [[tiːm]] [laugh]"
    )
    assert symbols(both, "new sqls", lexicon=lexicon) == symbols(both, "new sqls")


def test_an_entry_that_the_model_cannot_say_is_refused_with_its_line(both, tmp_path):
    (tmp_path / "words.tsv").write_text("fox\tdog\n\ncot\t/kɒt/\n")
    with pytest.raises(UserError, match=r"Line 3 of .*words.tsv has phonemes .* 'ɒ'.* nearest to ɒ is"):
        both.speak(["The fox"], lexicon=tmp_path / "words.tsv")
    with pytest.raises(UserError, match="entry for 'cot' has phonemes, and this model reads letters"):
        synthesizer_for("en", voice=None).speak(["The fox"], lexicon={"cot": "/kɒt/"})


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a [[təm dog", "without the other"),
        ("a [[ ]] dog", "no phonemes"),
        ("a [[h@$l'oU]]", "neither IPA nor"),
        ("a [pause] dog", "no timed pause"),
        ("a [pause 0.5 dog", "no timed pause"),
        ("a [pause -1] dog", "no timed pause"),
        ("a [pause 500] dog", "may last 60 s"),
        ("a [pause 60]" * 61, "3,600 s of pauses"),
        ("[pause 1]", "has no words"),
        ("a [laughs] dog", r"Did you mean \[laugh\]"),
        ("a [clears throat] dog", "never met in training"),
    ],
)
def test_markup_that_cannot_be_followed_is_refused(both, text, message):
    with pytest.raises(UserError, match=message):
        both.speak([text])


@pytest.fixture
def beeping(monkeypatch):
    """It says every passage as a tone of 0.5 s, with 0.2 s of faint noise at each end."""
    synthesizer = synthesizer_for("en")
    hush = 1e-4 * torch.randn(1600, generator=torch.Generator().manual_seed(0))
    beep = Speech(waveform=torch.cat([hush, torch.from_numpy(VOICE[:4000]), hush]))
    monkeypatch.setattr(synthesizer.model, "speak_requests", lambda requests, *_: [beep] * len(requests))
    return synthesizer


@pytest.mark.parametrize(
    ("text", "silences"),
    [
        ("a dog", [0.2, 0.2]),
        ("a [pause 0.5] dog", [0.2, 0.5, 0.2]),
        ("a [PAUSE 100ms], dog [pause 1,5s]", [0.2, 0.1, 1.5]),
        ("[pause 1] a [pause 0.25][pause .5] dog", [1, 0.75, 0.2]),
        ("\n\nA fox.\r\n\r\n\r\nA dog.\n\n", [0.2, 0.9, 0.2]),
        ("A fox.\n\n[pause 0.3]\n\nA dog.", [0.2, 0.3, 0.2]),
    ],
)
def test_a_pause_is_the_silence_that_is_heard(beeping, text, silences):
    (samples,) = beeping.speak([text])
    gaps = np.diff([0, *np.flatnonzero(np.abs(samples) > 0.01), len(samples)]) / 8000
    assert gaps[gaps > 0.02] == pytest.approx(silences, abs=0.012)


def test_speech_that_is_cut_short_gets_other_tries_and_is_then_refused(beeping, monkeypatch):
    (whole,) = beeping.model.speak_requests([None])
    cut = dataclasses.replace(whole, waveform=whole.waveform[:100], is_cut_short=True)
    takes, noises = [cut, cut, whole, cut, cut, cut, cut], []

    def speak(requests, draws, options):
        noises.append(float(draws.uniform("noise")))
        return [takes.pop(0)]

    monkeypatch.setattr(beeping.model, "speak_requests", speak)
    assert len(next(beeping.speak(["a dog"]))) == len(whole.waveform)
    assert len(set(noises)) == 3
    with pytest.raises(UserError, match=r"The text was cut short in 3 tries.*'a dog'"):
        next(beeping.speak(["a dog"]))
    # Evaluation measures what the model does.
    assert len(next(beeping.waveforms([["a dog"]], None, "", 0, SpeakOptions()))) == 100


def test_a_model_that_is_yet_to_learn_speech_refuses(both):
    with pytest.raises(UserError, match="before the model learns to speak"):
        Synthesizer(both.model, both.tokenizer, has_learned_to_speak=False).speak(["a dog"])


@pytest.mark.parametrize("family", ["flow", "lm"])
def test_every_thread_gets_the_same_samples(family):
    tokenizer = Tokenizer.train(TextConfig(), Counter("a dog"), [])
    synthesizer = Synthesizer(tiny_model(str(ROOT / f"tests/tiny-{family}.yaml"), [], tokenizer.size), tokenizer)

    def say(number):
        torch.manual_seed(number)
        return next(synthesizer.waveforms([["a dog"]], None, "", number % 2, SpeakOptions(steps=1)))

    expected = [say(0), say(1)] * 6
    with ThreadPoolExecutor(6) as pool:
        assert all(map(np.array_equal, pool.map(say, range(12)), expected))


def test_a_prompt_may_be_a_file_in_memory_or_an_array(both):
    levels, file = (VOICE * 32768).astype(np.int16), io.BytesIO()
    soundfile.write(file, levels, 8000, format="WAV")
    expected = both.prompt(file.getvalue(), "a dog").mel
    assert both.prompt(file, "a dog").mel.equal(expected)
    for array in (levels, levels / 32768, np.stack([levels] * 2, axis=1), torch.from_numpy(levels / 32768)[None]):
        assert both.prompt(array, "a dog", sample_rate=8000).mel.equal(expected)
    mistakes = [(VOICE, None), (VOICE * np.nan, 8000), (VOICE[:0], 8000), (io.StringIO("a"), None), (b"RIFF", None)]
    for audio, rate in (*mistakes, ((VOICE, 8000), None), (None, None), (np.tile(VOICE, 31), 8000)):
        with pytest.raises(UserError, match="The prompt"):
            both.prompt(audio, "a dog", sample_rate=rate)
