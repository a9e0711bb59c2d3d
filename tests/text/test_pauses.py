import pytest

from tts_ds.errors import UserError
from tts_ds.text.pauses import split_at_pauses


@pytest.mark.parametrize(
    ("text", "stretches", "seconds"),
    [
        ("It is [pause 1] .5 percent", ["It is", ".5 percent"], 1),
        ("a [pause\u00a00.5] b", ["a", "b"], 0.5),
        ("a [pause\t０.５] b", ["a", "b"], 0.5),
        ("One.\r\n\r\n* * *\r\n\r\nTwo.", ["One.", "Two."], 0.5),
        ("a (wait) [page 5] [pause 2] (break 2)", ["a (wait) [page 5]", "(break 2)"], 2),
    ],
)
def test_a_pause_leaves_the_words_around_it_as_they_are(text, stretches, seconds):
    found, pauses = split_at_pauses(text, "The text")
    assert [stretch.strip() for stretch in found] == stretches
    assert [pause.seconds for pause in pauses] == [0, seconds, 0]


@pytest.mark.parametrize(
    "written",
    [
        "[puase 0.5]",
        "[break 1s]",
        '<break time="500ms"/>',
        "(pause 0.5)",
        "{pause 1}",
        "[0.5 pause]",
        "[long pause]",
        "【pause 0.5】",
        "[pause_0.5]",
    ],
)
def test_a_pause_in_another_notation_is_not_read_aloud(written):
    with pytest.raises(UserError, match="no timed pause"):
        split_at_pauses(f"a {written} b", "The text")
