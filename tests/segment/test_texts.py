"""Texts as people save them, and finding heard letters in them."""

import random
import string
from itertools import pairwise

import numpy as np
import pytest

from tts_ds.segment.inputs import RecordingError, find_inputs
from tts_ds.segment.texts.document import Document, read_document
from tts_ds.segment.texts.matching import match
from tts_ds.segment.texts.transcript import Transcript
from tts_ds.text.comparison.words import plain

SRT = "1\n00:00:01,000 --> 00:00:02,500\nIt was 1984,\nand cold.\n\n2\n00:00:03,000 --> 00:00:04,000\nTom & I left.\n"
VTT = """WEBVTT - a title

NOTE nobody says this

STYLE
::cue { color: red }

first cue
00:01.000 --> 00:02.500 align:start position:0%
<v Anna>It was <i>1984</i>,
and&nbsp;cold.</v>

NOTE nor this

00:03.000 --> 00:04.000
[door slams] Tom &amp; I left.
"""
ROLLING = """WEBVTT

00:01.000 --> 00:02.000
\x20
It<00:01.200><c> was</c><00:01.400><c> 1984,</c>

00:02.000 --> 00:02.010
It was 1984,
\x20

00:02.010 --> 00:03.000
It was 1984,
and<c> cold.</c>

00:03.000 --> 00:04.000
and cold.
&gt;&gt; Tom<c> &amp; I left.</c>
"""
SAVED = {
    "clean.srt": SRT.encode(),
    "windows.srt": SRT.replace("\n", "\r\n").encode("utf-8-sig"),
    "unicode.srt": SRT.encode("utf-16"),
    "no blank lines.srt": SRT.replace("\n\n", "\n").encode(),
    "doubled lines.srt": SRT.replace("\n\n", "\n\n\n").replace(",000", ".0").replace(" --> ", "->").encode(),
    "styled.srt": SRT.replace("It", '{\\an8}<font color="#fff">ANNA: It').replace("Tom", "♪\n(laughs)\n- Tom").encode(),
    "really subtitles.txt": SRT.encode(),
    "named.srt": SRT.replace("It", "Anna Lee: It").replace("Tom", "Jo: Tom").replace("and", "(sighs) and").encode(),
    "interview.txt": b"[00:01] Q: It was 1984, and cold.\n\nA. Tom & I left.\n",
    "three lines.vtt": b"".join(
        b"00:01.0 --> 00:02.0\n%s\n\n" % cue
        for cue in (b"It was\n1984,\nand cold.", b"1984,\nand cold.\nTom & I left.")
    ),
    "notes.vtt": VTT.encode(),
    "rolling.vtt": ROLLING.encode(),
    "hard spaces.vtt": VTT.replace(" ", "\xa0").encode(),
    "coloured.srt": SRT.replace("cold", "\x1b[38;5;71mcold\x1b[0m").encode(),
    "converted twice.srt": SRT.replace("\n", "\r\r\n").encode(),
    "blank after each line.srt": SRT.replace("\n", "\n\n").encode(),
    "escaped twice.srt": SRT.replace("&", "&amp;amp;").replace("cold", "&lt;i&gt;cold&lt;/i&gt;").encode(),
    "a cue a line.srt": SRT.replace("\n", " ").replace("  ", "\n").encode(),
    "joined stream.vtt": VTT.replace("NOTE nor this", "WEBVTT\nX-TIMESTAMP-MAP=MPEGTS:900000").encode(),
    "audacity.txt": b"0.000000\t2.500000\tIt was 1984, and cold.\n2.500000\t5.120000\tTom & I left.\n",
    "whisper.txt": b"[00:00.000 --> 00:04.000]  It was 1984, and cold.\n[00:04.000 --> 00:06.000]  Tom & I left.\n",
}


def transcript_of(document):
    return Transcript(document, lambda word: [ord(letter) for letter in plain(word) if letter.isalnum()])


def sentences_of(document):
    """Return the sentences, with the plain numbers but no other optional span."""
    transcript = transcript_of(document)
    spans = transcript.optional_spans(range(len(transcript)))
    said = {span for span, words in spans.items() if transcript.written(words, {span}).strip(",").isdigit()}
    starts = np.flatnonzero(transcript.opens_sentence)
    return list(filter(None, (transcript.written(range(*words), said) for words in pairwise(starts))))


@pytest.mark.parametrize("name", SAVED)
def test_subtitles_give_their_spoken_words(tmp_path, name):
    (tmp_path / name).write_bytes(SAVED[name])
    assert sentences_of(read_document(tmp_path / name, None)) == ["It was 1984, and cold.", "Tom & I left."]


@pytest.mark.parametrize(
    ("text", "wanted"),
    [
        (
            'Mr. Lee came\nhome. "Oh--no!" he said,\nand left\n',
            ["Mr. Lee came home.", '"Oh--no!" he said, and left'],
        ),
        ("no marks here\nnor here\n", ["no marks here", "nor here"]),
        ("Il part. « Où donc ? » Là.", ["Il part.", "« Où donc ? »", "Là."]),
        ("你好，世\n界。“走吧！”", ["你好，世界。", "“走吧！”"]),
    ],
)
def test_a_book_keeps_its_spelling_and_marks(tmp_path, text, wanted):
    (tmp_path / "book.txt").write_text(text)
    assert sentences_of(read_document(tmp_path / "book.txt", None)) == wanted


@pytest.mark.parametrize(("content", "message"), [("café".encode("cp1252"), "--encoding"), (b" \n", "holds no words")])
def test_a_text_that_cannot_be_read_says_why(tmp_path, content, message):
    (tmp_path / "a.txt").write_bytes(content)
    with pytest.raises(RecordingError, match=message):
        read_document(tmp_path / "a.txt", None)


def test_each_recording_finds_its_text(tmp_path):
    names = (
        "a.mp3 A.SRT a.txt b.v2.wav b.v2.de.vtt c.mkv c.en.srt c.fr.srt d.flac d.flac.txt e.wav in/1.mp3 in/book.txt"
    )
    names += " e.raw.txt f.m4b f.English.sdh.srt g.mov g.new.vtt h.wav h.srt.txt"
    (tmp_path / "in").mkdir()
    for name in names.split():
        (tmp_path / name).touch()
    inputs = {each.name: each for each in find_inputs(tmp_path)}
    with pytest.raises(RecordingError, match="en, fr"):
        inputs["c.mkv"].text("")
    assert inputs.pop("c.mkv").text("fr-CA") == (tmp_path / "c.fr.srt", "fr-CA")
    found = {name: (text := each.text("")) and (text[0].name, text[1]) for name, each in inputs.items()}
    wanted = {"a.mp3": ("A.SRT", ""), "b.v2.wav": ("b.v2.de.vtt", "de"), "d.flac": ("d.flac.txt", ""), "e.wav": None}
    assert found == wanted | {
        "in/1.mp3": ("book.txt", ""),
        "f.m4b": ("f.English.sdh.srt", "en"),
        "g.mov": ("g.new.vtt", ""),
        "h.wav": ("h.srt.txt", ""),
    }


@pytest.mark.parametrize("seed", range(5))
def test_a_reader_who_skips_repeats_and_adds_is_followed_through_a_long_book(seed):
    generator = random.Random(seed)

    def sentence():
        words = ("".join(generator.choices(string.ascii_lowercase, k=generator.randint(2, 7))) for _ in range(9))
        return f"Aa {' '.join(words)}."

    book = transcript_of(Document(" ".join(sentence() for _ in range(3000))))
    starts = book.offsets[book.opens_sentence]
    added = transcript_of(Document(sentence())).letters
    order = [2000, 2001, 2003, 2003, None, 2004, 17]
    pieces = [added if at is None else book.letters[starts[at] : starts[at + 1]] for at in order]
    wanted = np.concatenate(
        [np.full(len(added), -1) if at is None else np.arange(starts[at], starts[at + 1]) for at in order]
    )
    heard, after_pause = np.concatenate(pieces), np.zeros(len(wanted), bool)
    after_pause[np.cumsum([0, *map(len, pieces[:-1])])] = True
    heard[generator.sample(range(len(heard)), len(heard) // 12)] = ord("z")
    indexes, passes = match(book, heard, after_pause, 0)
    assert np.array_equal(indexes, wanted) and len(set(passes[indexes >= 0])) == 5


def test_a_file_in_utf_8_is_read_as_that_whatever_encoding_is_given(tmp_path):
    text = "So it went on. " * 1000 + "He saw San José"
    for saved_as in ("utf-8", "cp1252"):
        (tmp_path / "a.txt").write_text(text, saved_as)
        assert read_document(tmp_path / "a.txt", "cp1252").text == text
    (tmp_path / "a.txt").write_text("Он ушёл.", "utf-16-le")
    assert read_document(tmp_path / "a.txt", "utf-16-le").text == "Он ушёл."


def test_a_book_may_stand_on_one_line(tmp_path):
    (tmp_path / "a.txt").write_text("So it went on. " * 75_000)
    assert read_document(tmp_path / "a.txt", None).text.count("So") == 75_000


@pytest.mark.parametrize("cue", ["ฉันชอบกาแฟ เธอชอบชา ไปกันไหม?", "你好 请坐 喝茶吗？"])
def test_spaces_within_a_line_stay_in_scripts_that_have_few(tmp_path, cue):
    (tmp_path / "a.srt").write_text(SRT.replace("It was 1984,\nand cold.", cue))
    assert sentences_of(read_document(tmp_path / "a.srt", None))[0] == cue
