import pytest

from tts_ds.text.comparison.words import error_tallies, likely_language, plain


@pytest.mark.parametrize(
    ("text", "heard", "words", "characters"),
    [
        ("It’s “fine”, isn't it?", " it's fine - ISN'T IT.", (0, 4), (0, 18)),
        ("the cat sat", "a cat sat down", (2, 3), (8, 11)),
        ("the cat sat", "...", (3, 3), (11, 11)),
        ("Straße (alt)", "STRASSE alt", (0, 2), (0, 11)),
        ("cafe\u0301 si", "café sí", (1, 2), (1, 7)),
        ("今天，天气很好。", "今天 天气 不好", (1, 6), (1, 6)),
        ("我用iPhone打电话", "我用 iphone 打电话", (0, 6), (0, 11)),
        ("สวัสดี ครับ", "สวัสดีครับ", (0, 10), (0, 10)),
        ("नमस्ते दुनिया", "नमस्ते दुनिय", (1, 2), (1, 13)),
    ],
)
def test_edits_and_lengths(text, heard, words, characters):
    assert error_tallies(text, heard) == {"wer": words, "cer": characters}


def test_digits_are_spelled_on_both_sides_only_when_asked():
    assert plain("6-3, 1１ x2", spell_digits=True) == "six three one one x two"
    assert error_tallies("4 two", "four 2.", spell_digits=True)["wer"] == (0, 2)
    assert error_tallies("four two", "42")["wer"] == (2, 2)


@pytest.mark.parametrize(
    ("text", "language"),
    [("six one", "en"), ("今天天气很好", "zh"), ("今日は天気がいい", "ja"), ("¿Cómo estás?", ""), ("привет", "")],
)
def test_a_language_is_assumed_only_where_the_letters_tell(text, language):
    assert likely_language([text]) == language


@pytest.mark.parametrize(
    ("text", "heard", "errors"),
    [
        ("It costs twenty five dollars.", "It costs $25.", (0, 5)),
        ("It costs $25.", "It costs twenty-five dollars", (0, 3)),
        ("Mister Li came in nineteen eighty four", "Mr. Li came in 1984", (0, 7)),
        ("about twenty five dollars each", "a boat $25 each", (2, 5)),
        ("It costs twenty five dollars.", "It costs $35.", (3, 5)),
    ],
)
def test_another_way_to_write_the_same_words_is_no_error(text, heard, errors):
    assert error_tallies(text, heard)["wer"] == errors


@pytest.mark.parametrize(
    ("one", "other", "words"),
    [
        ("The colour of the harbour is grey.", "The color of the harbor is gray.", 7),
        ("My neighbour apologised.", "My neighbor apologized.", 3),
        ("The café's neighbour's theatre", "The café's neighbor's theater", 4),
        ("这个问题很难回答。", "這個問題很難回答。", 8),
        ("他买了两张车票。", "他買了兩張車票。", 7),
        ("Она всё ещё здесь.", "Она все еще здесь.", 4),
        ("Ёжик нашёл мёд.", "Ежик нашел мед.", 3),
        ("Большо́й за́мок", "Большой замок", 2),
        ("Људи воле чај.", "Ljudi vole čaj.", 3),
        ("ذَهَبَ أَحْمَدُ", "ذهب احمد", 2),
        ("Şi un cœur", "Și un coeur", 3),
        ("ネコがいる", "ねこがいる", 5),
    ],
)
def test_another_accepted_spelling_or_script_is_no_error(one, other, words):
    for text, heard in ((one, other), (other, one)):
        tallies = error_tallies(text, heard)
        assert tallies["wer"] == (0, words) and tallies["cer"][0] == 0


@pytest.mark.parametrize(
    ("text", "heard"),
    [("the colour", "the collar"), ("他买了", "他賣了"), ("мой дом", "мои дом"), ("мы", "my"), ("ќе", "ке")],
)
def test_another_word_is_still_an_error(text, heard):
    assert error_tallies(text, heard)["wer"][0] == 1
