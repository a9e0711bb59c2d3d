"""Following a reader through texts with layout. The aligner's emissions are made up from what is said."""

import string
from functools import partial

import numpy as np
import pytest
import torch

from tts_ds.segment.pauses import RATE, Window
from tts_ds.segment.texts.aligner import Alphabet
from tts_ds.segment.texts.document import parse
from tts_ds.segment.texts.reading import Follower
from tts_ds.segment.texts.transcript import Transcript

SYMBOLS = f"_ '{string.ascii_lowercase}"
FRAME_SECONDS, LETTER_FRAMES, PAUSE_FRAMES = 0.02, 4, 30
# Any other letter than the one that is said costs this much, as it does with a real aligner.
NATS = 12.0


class MadeUpSpeech(Alphabet):
    """An aligner that hears the given words. A bar among them is a pause, and a tilde a sound without letters."""

    def __init__(self, said):
        super().__init__({symbol: id_ for id_, symbol in enumerate(SYMBOLS)}, blank=0, space=1)
        ids, speech = [0] * PAUSE_FRAMES, []
        for phrase in said.split("|"):
            start = len(ids)
            for symbol in f"{phrase.strip()} ".replace("~", "_" * 12):
                ids += [SYMBOLS.index(symbol)] + [0] * (LETTER_FRAMES - 1)
            speech.append((start * FRAME_SECONDS, len(ids) * FRAME_SECONDS))
            ids += [0] * PAUSE_FRAMES
        self._ids_heard = torch.tensor(ids)
        self.window = Window(0.0, np.zeros(round(len(ids) * FRAME_SECONDS * RATE), np.float32), speech)

    def emissions(self, samples):
        return (NATS * torch.nn.functional.one_hot(self._ids_heard, len(SYMBOLS))).log_softmax(1)


def follow(content, said, tags=()):
    speech = MadeUpSpeech(said)
    transcript = Transcript(parse(content, tags), partial(speech.spell, language="en"), tags)
    return transcript, list(Follower(transcript, speech, "en").phrases([speech.window]))


def sentences(content, said, tags=()):
    """Return the text of each whole sentence that was read, or the fault of a phrase."""
    transcript, phrases = follow(content, said, tags)
    found, held = [], []
    for phrase in phrases:
        if phrase.fault or phrase.words.start != (held[-1].words.stop if held else phrase.words.start):
            found.append(phrase.fault or "a gap")
            held = []
            continue
        held.append(phrase)
        if phrase.words and transcript.opens_sentence[phrase.words.stop]:
            words = range(held[0].words.start, phrase.words.stop)
            text = transcript.written(words, {span for part in held for span in part.said})
            found.append(text if transcript.opens_sentence[words.start] else "a fragment")
            held = []
    return found + ["a fragment" for _ in held[:1]]


def srt(*cues):
    return "".join(f"{number}\n00:00:01,000 --> 00:00:02,000\n{cue}\n\n" for number, cue in enumerate(cues, 1))


FIRST, SECOND = "The old letter, he thought, was lost.", "Nobody would believe Philip now."
CLEAN = f"{FIRST} {SECOND}"
READINGS = [
    "the old letter he thought was lost | nobody would believe philip now",
    "the old letter | he thought | was lost | nobody would believe | philip now",
]
BOOK_MARKS = [
    ("old", "_old_"), ("old letter", "*old letter*"), ("old", "**old**"), ("old", "<i>old</i>"), ("old", "=old="),
    ("letter", "letter[1]"), ("letter,", "letter,[B]"), ("letter", "letter [12]"), ("letter", "letter†"),
    ("letter", "letter^3"), ("letter", "letter*"), ("lost.", "lost.²"), ("lost.", "lost.[A]"), ("lost.", "lost.14"),
    ("lost.", "lost[3]."), ("now.", "now.\n\n* * * * *\n"), ("lost. ", "lost.\n\n-----\n\n"),
    ("lost.", "lost. [Music]"), ("old letter", "*old letter [12]*"),
    ("believe ", "believe [Pg 12] "), ("believe", "be[Pg 12]lieve"), ("believe ", "believe {12} "),
    ("believe ", "believe\n12\n"), ("believe ", "believe\n\n- 12 -\n\n"), ("believe ", "believe 12 "),
    ("believe ", "believe\n\f12 THE LOST LETTER\n\n"), ("would ", "would\n\nPage 12\n\n"), ("would ", "would\n\n"),
    ("would ", "would\n\n1 See the second volume, p. 4.\n\n12\n\n"), ("believe", "be-\nlieve"),
    ("believe", "be\xad\nlieve"), ("believe", "be-\n\n12\n\nlieve"), ("believe", "be\xadlieve"),
    ("would ", "would [Footnote 2: He was wrong.\nSee [3] below.] "), ("The", "1\nThe"), ("The", "1 The"),
    ("The", "1. The"), ("Nobody", "2Nobody"), ("The", "# Chapter II\n\nThe"), ("The", "Speaker 1  0:00\nThe"),
    ("lost. ", "lost.\n\nJo Lee  1:07\n"), ("lost. ", "lost.\n[00:01:07] Q: "), ("lost. ", "lost.\n0:07\n"),
    ("lost. ", "lost.\njohn smith: "), ("lost. ", "lost. Al: "), ("lost. ", "lost.\nJo Lee (01:07):\n"),
    ("lost. ", "lost.\n\n00;00;03;00 - 00;00;05;12\nSpeaker 2\n"), ("lost. ", "lost.\n00:00:03:12 "),
    ("lost. ", "lost.\n100:09 "), ("The", "1:1 The"), ("lost. ", "lost.\n\nJo Lee\n"), ("lost. ", "lost.\n- "),
    ("now.", "now.\n```"), ("he thought", "he\n\nthought"),
]  # fmt: skip
CUE_MARKS = [
    ("old ", "old<br>"), ("old ", "old\\N"), ("old ", "old\n\n"), ("The", "Al: The"), ("Nobody", "MAN #2: Nobody"),
    ("Nobody", "DR. SMITH (V.O.): Nobody"), ("Nobody", "john smith: Nobody"), ("Nobody", "[SPEAKER_01]: Nobody"),
    ("Nobody", "(Laughs) Nobody"), ("Nobody", "*sighs* Nobody"), ("Nobody", "[door\nslams] Nobody"),
    ("Nobody", "- [gasps] Nobody"), ("Nobody", ">> ANNA: Nobody"), ("lost.", "lost. (Applause)"),
    ("Nobody", "<door slams> Nobody"), ("Nobody", "(Laughs) - Nobody"), ("old letter", "<old letter>"),
    ("now.", "now. (Applause)"), ("thought,", "thought, (coughs)"), (SECOND, f"# {SECOND} #"),
    (SECOND, f"♪ {SECOND} ♪"), (SECOND, f"🎵 {SECOND} 🎶"), ("Nobody", "≫ Nobody"), ("old", "< i >old</ i>"),
    ("old ", "old|"), ("old ", "old[br]"), ("old ", "old\\n"), ("Nobody", "Jo Lee\nNobody"),
    ("Nobody", "DOOR SLAMS\nNobody"), ("lost.", "lost.\nParis, 1942"),
]  # fmt: skip


@pytest.mark.parametrize(("word", "marked"), BOOK_MARKS)
def test_what_a_book_has_unspoken_is_neither_kept_nor_costs_its_sentence(word, marked):
    for said in READINGS:
        assert sentences(CLEAN.replace(word, marked), said) == [FIRST, SECOND]


@pytest.mark.parametrize(("word", "marked"), CUE_MARKS)
def test_what_subtitles_have_unspoken_is_neither_kept_nor_costs_its_sentence(word, marked):
    for said in READINGS:
        assert sentences(srt(FIRST.replace(word, marked), SECOND.replace(word, marked)), said) == [FIRST, SECOND]


@pytest.mark.parametrize("text", [FIRST, CLEAN])
def test_cues_that_grow_word_by_word_give_each_word_once(text):
    words = text.split()
    cues = [" ".join(words[:count]) for count in range(1, len(words) + 1)]
    said = READINGS[0] if text == CLEAN else READINGS[0].partition("|")[0]
    assert " ".join(sentences(srt(*cues), said)) == text


@pytest.mark.parametrize(
    ("cues", "said"),
    [
        (["HERE IS THE THING: WE LOST."], "here is the thing we lost"),
        (["Remember: it was lost.", "Remember: he left."], "remember | it was lost | remember he left"),
        (
            ["10:30 in the morning it was.", "11:15 came next."],
            "ten thirty in the morning it was | eleven fifteen came next",
        ),
        (["He left (or so they say) at once."], "he left or so they say at once"),
        (["He left (or so, they say) at once."], "he left or so | they say at once"),
        (
            ["“12 men came in 1984.”", "It is No. 5 Main Street."],
            "twelve men came in | nineteen eighty four | it is number five main street",
        ),
        (["Old Tom Lee", "left for", "New York", "at once."], "old tom lee left for | new york | at once"),
        (["Go away.", "Go away."], "go away | go away"),
        (["Chapter II.", "Henry VIII left."], "chapter two | henry the eighth left"),
        (["It is C# in snake_case."], "it is c in snake case"),
    ],
)
def test_what_is_spoken_is_never_removed(cues, said):
    for content in (srt(*cues), "\n\n".join(cues)):
        assert " ".join(sentences(content, said)) == " ".join(cues)


def test_the_speech_decides_about_each_span_and_hyphen_of_a_sentence():
    content = "A well-\nknown [old] man[1] (I think) 12 saw 20 absur-\ndities."
    said = "a well known old man i think saw twenty absurdities"
    assert sentences(content, said) == ["A well-known old man (I think) saw 20 absurdities."]


@pytest.mark.parametrize(("heading", "said"), [("1\n", "one"), ("II\n\n", "two"), ("PART IV\n", "part the fourth")])
def test_a_spoken_heading_is_kept_and_is_a_sentence_of_its_own(heading, said):
    transcript, (first, second) = follow(
        f"{heading}Snow fell all night,\nand we slept.", f"{said} | snow fell all night and we slept"
    )
    assert not first.fault and transcript.opens_sentence[first.words.stop]
    assert transcript.written(first.words, first.said) == heading.strip()
    both = transcript.written(range(second.words.stop), first.said)
    assert both == f"{heading.strip()}. Snow fell all night, and we slept."


def test_a_number_may_be_inflected_otherwise_than_the_normaliser_has_it():
    assert sentences("He saw 10 men.", "he saw tin men") == ["He saw 10 men."]
    assert sentences("He saw 204 men.", "he saw two hundred and four men") == ["He saw 204 men."]
    assert sentences("He saw ten men.", "he saw tin men") == ["words_differ"]


def test_words_before_a_colon_in_an_unread_part_name_no_speaker():
    _, (phrase,) = follow(f"He said: {FIRST}\nHe said: {FIRST}\n{SECOND}", "nobody would believe philip now")
    assert (phrase.fault, phrase.speaker) == ("", "")


def test_a_number_that_is_said_otherwise_drops_its_sentence_and_is_not_just_removed():
    assert sentences("He saw 20 men there.", "he saw two men there") == ["words_differ"]


@pytest.mark.parametrize(
    "said", ["she thought it lost", "he thought at lost", "he thought lost", "he thought a it lost"]
)
def test_a_short_word_that_differs_drops_the_phrase(said):
    assert sentences("He thought it lost.", said) == ["words_differ"]


def test_a_long_name_may_be_misheard_and_then_fits_less():
    fits = [
        follow("He saw Nebuchadnezzar.", f"he saw {name}")[1][0].fit for name in ("nebuchadnezzar", "nebuchednezzar")
    ]
    assert fits == pytest.approx([1, 1 - NATS / 35])


@pytest.mark.parametrize(
    ("marks", "names"),
    [
        (["Anna: ", "Anna: ", "Jo Lee: ", "Anna: "], ["Anna", "Jo Lee", "Anna"]),
        (["<v Anna>", "<v.loud Anna>", "<v Jo>", "<v Anna>"], ["Anna", "Jo", "Anna"]),
        (["- ", "", "- ", "-"], ["", "", ""]),
        ([">> ANNA: ", "", "&gt;&gt; ", "ANNA (V.O.): "], ["ANNA", "", "ANNA"]),
    ],
)
def test_a_phrase_ends_where_the_text_marks_a_new_speaker_even_without_a_pause(marks, names):
    cues = ["It was cold,", "and so we left", "Remember: you ran.", "Did I?"]
    content = srt(*(mark + cue for mark, cue in zip(marks, cues, strict=True)))
    transcript, phrases = follow(content, "it was cold and so we left remember you ran | did i")
    turns = [phrase for phrase in phrases if phrase.opens_turn]
    assert [phrase.speaker for phrase in turns] == names and not any(phrase.fault for phrase in phrases)
    assert [phrase.heard.split()[0] for phrase in turns] == ["it", "remember", "did"]
    assert transcript.written(turns[1].words, turns[1].said) == "Remember: you ran."
    assert all(len(phrase.word_times) == len(phrase.words) for phrase in phrases)


def test_a_declared_tag_stays_with_its_sound_and_other_sounds_go():
    content = srt("[Clears throat] It was cold. [music]", "[laugh]", "We left. They stayed.")
    said = "it was cold | ~ | we left | they stayed"
    assert sentences(content, said) == ["It was cold.", "no_words", "We left.", "They stayed."]
    wanted = ["[Clears throat] It was cold. [laugh] We left.", "They stayed."]
    assert sentences(content, said, ("[laugh]", "[clears throat]")) == wanted
