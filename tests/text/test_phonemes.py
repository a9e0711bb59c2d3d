from concurrent.futures import ThreadPoolExecutor

import pytest

from tts_ds.errors import UserError
from tts_ds.text.front_end import FrontEnd
from tts_ds.text.phonetics.phonemes import INVENTORY
from tts_ds.text.phonetics.voices import voice_for, voice_for_all

SENTENCES = {
    "en-us": "The quick brown fox judges 42 vases of azure whisky",
    "ru": "Съешь же ещё этих мягких французских булок да выпей чаю",
    "de": "Zwölf Boxkämpfer jagen Viktor quer über den großen Deich",
    "fr": "Un grand vin blanc et bon pour le juge",
    "es": "El niño llevó el perro al jardín",
    "zh": "今天天气很好",
    "hi": "भारत एक बड़ा देश है",
    "ko": "오늘 날씨가 좋습니다",
}


def phonemize(text, voice):
    return FrontEnd(voice).spelled(text)


def test_words_and_numbers_become_ipa_and_punctuation_stays():
    assert phonemize('Two, "three"! 3.5?', "en-us") == 'tˈuː, "θɹˈiː"! θɹˈiː pɔɪnt fˈaɪv?'


@pytest.mark.parametrize(("voice", "sentence"), SENTENCES.items())
def test_the_inventory_holds_the_sounds_of_many_languages(voice, sentence):
    spoken = phonemize(sentence, voice)
    assert len(spoken) > 10
    assert set(spoken) - set(INVENTORY) == {" "}


def test_threads_and_changes_of_voice_do_not_disturb_a_reading():
    jobs = list(SENTENCES.items()) * 3
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(lambda job: phonemize(job[1], job[0]), jobs))
    assert found == [phonemize(sentence, voice) for voice, sentence in SENTENCES.items()] * 3


def test_a_foreign_word_leaves_no_language_mark():
    assert "(" not in phonemize("Это mouse", "ru")


def test_a_clips_language_overrules_the_default_voice():
    assert [voice_for(language, "en-gb") for language in ("", "EN", "en_US", "ru")] == ["en-gb", "en-gb", "en-us", "ru"]


@pytest.mark.parametrize("voice", ["qqq", "../en", "Yoruba"])
def test_an_unknown_language_is_explained(voice):
    with pytest.raises(UserError, match="no voice for the language"):
        phonemize("a", voice)


def test_kanji_are_refused_and_kana_are_read():
    assert phonemize("ねこ", "ja").startswith("n")
    with pytest.raises(UserError, match="cannot read '猫'"):
        phonemize("猫", "ja")


def test_a_model_keeps_the_front_end_that_it_was_trained_with():
    assert FrontEnd("cmn", version=1).spelled("书。树") == "s.ˈu5。s.ˈu5"
    assert FrontEnd("en-us", version=1).spelled("Dr. Smith came.") == "dˈɑːktɚ. smˈɪθ kˈeɪm."


def test_an_automatic_voice_needs_every_language_to_be_known_and_readable():
    assert [voice_for_all(each) for each in (["en"], ["en-GB"], ["de", "en"], ["zh"])] == [
        "en-us",
        "en-gb",
        "de",
        "cmn",
    ]
    assert not any(map(voice_for_all, ([""], ["en", ""], ["en", "th"], ["ja"], ["x-own"])))
