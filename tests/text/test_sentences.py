import unicodedata

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tts_ds.text.sentences import PASSAGE_LENGTH, passages

FILLER = "and then it went on for a while " * 4


def test_a_short_text_is_left_as_it_is():
    assert passages("Yes.  No.\nPerhaps.") == ["Yes.  No.\nPerhaps."]


@pytest.mark.parametrize(
    "middle",
    [
        "to Dr. Smith", "to J. R. R. Tolkien", "at 3.5 or 1,000.25", "in the U.S. Senate", "e.g. London",
        "see No. 5", "and so on etc. until", "at example.com", "saying “stop!” again", "к А. С. Пушкину", "z. B. Köln",
    ],
)  # fmt: skip
def test_abbreviations_and_numbers_end_no_sentence(middle):
    # The false end lies nearer to the middle of the text than the true one.
    first, second = (
        "It all began on a Monday morning.",
        f"We walked and walked and walked and walked {middle} {FILLER}.",
    )
    assert passages(f"{first} {second}") == [first, second]


@pytest.mark.parametrize(
    "end", [".", "?!", "…", '."', ".)", ". »", " said no.", " was I.", " in 1984.", "।", "؟", "\n\n"]
)
def test_sentences_end_in_many_ways(end):
    first, second = f"It began {FILLER}so{end}", f"It ended, {FILLER}so."
    assert passages(f"{first} {second}") == [first.strip(), second]


def test_sentences_in_small_letters_are_found():
    sentence = f"it began {FILLER}so."
    assert passages(f"{sentence}\r\n{sentence}") == [sentence] * 2


@pytest.mark.parametrize(
    "sentence",
    [
        "今天天气很好，我们一起去公园散步，然后在湖边吃午饭，下午再回家休息一会儿吧。",
        "「今日は天気がいいので、公園を散歩してから、湖のそばで昼ご飯を食べましょう！」",
    ],
)
def test_chinese_and_japanese_need_no_spaces_and_get_fewer_characters(sentence):
    assert passages(sentence * 3) == [sentence] * 3


def test_an_endless_sentence_is_cut_at_clauses_and_else_evenly_at_words():
    clause = f"{FILLER}so,"
    assert passages(f"{clause} {clause}") == [clause] * 2
    assert [passage.split() for passage in passages("word " * 42)] == [["word"] * 21] * 2


def test_a_text_without_spaces_keeps_its_vowel_signs():
    found = passages("สวัสดีที่นี่" * 100)
    assert len(found) > 1 and not any(unicodedata.category(passage[0]) == "Mn" for passage in found)


def test_the_longest_text_may_be_all_marks():
    assert passages("." * 49_999 + "a") == ["." * 200] * 249 + ["." * 199 + "a"]


@settings(max_examples=150, derandomize=True, deadline=None)
@given(
    st.lists(st.tuples(st.text("aB1.!。,\n \u3000\u0301字”", min_size=1, max_size=6), st.integers(1, 90)), max_size=9)
)
def test_nothing_is_lost_and_no_passage_is_empty_or_too_long(runs):
    text = "x" + "".join(run * times for run, times in runs)
    found = passages(text)
    assert "".join("".join(found).split()) == "".join(text.split())
    assert all(passage.strip() and len(passage) <= PASSAGE_LENGTH for passage in found)


@pytest.mark.parametrize("words", range(15, 24))
def test_a_german_date_is_never_cut(words):
    found = passages("Wir" + " gingen" * words + " am 14. August" + " weiter" * 18)
    assert len(found) > 1
    assert any("14. August" in passage for passage in found)


@pytest.mark.parametrize("amount", ["25 000 000 €", "$5 million", "USD 500", "1 1/2 cups"])
def test_an_amount_stays_in_one_passage(amount):
    for shift in range(-14, 14):
        text = f"{'a' * (14 + shift)}{' words' * 20} {amount}{' words' * 22}"
        assert any(amount in passage for passage in passages(text))


def test_a_number_is_not_cut_in_a_script_without_spaces():
    assert any("1234567元" in passage for passage in passages("好" * 40 + "1234567元" + "好" * 40))
