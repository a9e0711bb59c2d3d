"""A list is read as it was meant, or refused. It is never misread."""

import csv
import io
import json
import random
from collections import Counter

import pytest

from tts_ds.data.corpus import open_corpus
from tts_ds.errors import UserError

# Words, what goes between them, sentence marks, and given names and family names.
SCRIPTS = {
    "latin": ("we see the old river and go home now well", " ", ".?!", "Anna Bob Ben Eve Dan", "Li Smith"),
    "cyrillic": ("мы видим старую реку и идём домой сейчас да", " ", ".?!", "Анна Иван Ольга", "Ли Петров"),
    "han": ("我 想 喝水 今天 天气 很好 我们 回家 朋友", "", "。？！", "明 小红 建国 丽", "王 欧阳"),
    "thai": ("วันนี้ อากาศ ดี มาก ฉัน อยาก ดื่ม น้ำ บ้าน", "", " ", "สมชาย มาลี วิชัย", "ใจดี รักไทย"),
    "devanagari": ("आज मौसम बहुत अच्छा है मैं घर जाता हूँ", " ", "।?", "राम सीता मोहन", "कुमार शर्मा"),
    "arabic": ("اليوم الطقس جميل جدا أريد أن أشرب الماء", " ", ".؟", "أحمد ليلى عمر", "حسن علي"),
}
HEADERS = {"audio": "audio_file", "text": "text", "speaker": "speaker", "language": "language", "score": "utmos"}
KNOWN = [
    ["audio", "text"],
    ["audio", "text", "normalised"],
    ["audio", "text", "speaker"],
    ["audio", "speaker", "text"],
    ["audio", "speaker", "language", "text"],
]


def read(folder, content, name="metadata.csv", **options):
    (folder / name).write_text(content, encoding="utf-8")
    return list(open_corpus(folder / name, **options).entries())


def random_rows(rng, script, sentences):
    """With `sentences`, the texts are what corpora mostly have. Otherwise they may be as short as names."""
    words, space, marks, given, family = SCRIPTS[script]
    count, has_marks = rng.choice([1, 2, 3, 8, 40]), rng.random() < 0.6
    fewest, most = (7, 12) if sentences else rng.choice([(1, 1), (1, 3), (2, 5), (4, 12)])
    style = rng.choice(["code", "number", "name", "full name"])

    def speaker(number):
        first, last = rng.choice(given.split()), rng.choice(family.split())
        full = last + first if script == "han" else f"{first} {last}"
        return {"code": f"SSB{number:04d}", "number": str(number), "name": first, "full name": full}[style]

    def text():
        said = rng.choices(words.split(), k=rng.randint(fewest, most))
        if space and len(said) > 2 and rng.random() < 0.3:
            said[0] += ","
        return (space.join(said) + rng.choice(marks) * has_marks).strip()

    speakers = [speaker(number) for number in range(rng.choice([1, 2, count]))]
    as_id, language = rng.random() < 0.3, rng.choice(["EN", "zh", "ru"])
    return [
        {"audio": f"u{number}" if as_id else f"wavs/{number}.wav", "text": (said := text()), "normalised": said}
        | {"speaker": rng.choice(speakers), "language": language, "score": f"{rng.uniform(1, 5):.2f}"}
        for number in range(count)
    ]


def written(rows, columns, separator, has_header, rng):
    if has_header:
        rows = [HEADERS, *rows]
    table = [[row[column] for column in columns] for row in rows]
    if separator == "," and (has_header or rng.random() < 0.5):
        csv.writer(text := io.StringIO()).writerows(table)
        return text.getvalue()
    return "".join(separator.join(cells) + "\n" for cells in table)


def outcome(folder, content, rows, columns):
    try:
        entries = read(folder, content)
    except UserError:
        return "refused"
    has_speaker, has_language = "speaker" in columns, "language" in columns
    meant = [
        (r["audio"], r["text"], r["speaker"] if has_speaker else "", r["language"].lower() if has_language else "")
        for r in rows
    ]
    found = [(entry.audio, entry.text, entry.speaker, entry.language) for entry in entries]
    if found == meant and not any(entry.problem for entry in entries):
        return "read"
    # No file has such a name, so `prepare` stops with every clip missing.
    return "refused" if {each[0] for each in found}.isdisjoint(each[0] for each in meant) else "misread"


@pytest.mark.parametrize("script", SCRIPTS)
def test_any_list_is_read_as_meant_or_refused_and_one_with_a_header_is_read(tmp_path, script):
    rng, seen = random.Random(script), Counter()
    for _ in range(150):
        rows, has_header = random_rows(rng, script, sentences=False), rng.random() < 0.3
        columns = ["audio", "text", *rng.sample(["speaker", "language", "score"], rng.choice([0, 1, 1, 1, 2, 3]))]
        rng.shuffle(columns)
        if rng.random() < 0.8:
            columns.sort(key=lambda column: column != "audio")
        content = written(rows, columns, rng.choice("||\t;,"), has_header, rng)
        result = outcome(tmp_path, content, rows, columns)
        assert result == "read" or (result == "refused" and not has_header), content
        seen[result, has_header] += 1
    assert min(seen["read", False], seen["refused", False], seen["read", True]) > 5


@pytest.mark.parametrize("script", SCRIPTS)
def test_a_known_layout_is_read_without_a_header(tmp_path, script):
    rng = random.Random(script)
    for _ in range(60):
        rows, columns = random_rows(rng, script, sentences=True), rng.choice(KNOWN)
        content = written(rows, columns, "|", False, rng)
        assert outcome(tmp_path, content, rows, columns) == "read", content


@pytest.mark.parametrize(
    "content",
    [
        "u1|我想喝水。|wo3 xiang3 he1 shui3\nu2|今天天气很好。|jin1 tian1 tian1 qi4 hen3 hao3\n",
        "a.wav|zero|spk1\nb.wav|zero|spk2\nc.wav|one|spk3\n",
        "a.wav|राम\nb.wav|सीता\nc.wav|राम\n",
        "a.wav,Well, I think so.\nb.wav,Yes, it is.\nc.wav,Fine.\n",
        "audio_file|text\na.wav|Hello.|anna\nb.wav|Good day.|bob\n",
        "a.wav|Hello there.|en\nb.wav|Guten Tag.|de\n",
        "a.wav|Hello there.|3.25\n",
        "a.wav|Hello there.|happy\nb.wav|Go away.|angry\n",
        "a.wav|Hola mundo.|ˈola mˈundo.\n",
    ],
)
def test_a_doubtful_list_is_refused_with_its_first_row_and_a_header_to_add(tmp_path, content):
    with pytest.raises(UserError, match=r"Add a first line.*\n  audio_file") as refusal:
        read(tmp_path, content)
    assert next(line for line in content.splitlines() if "audio_file" not in line) in str(refusal.value)


def test_a_new_speaker_in_every_row_is_no_text(tmp_path):
    found = read(tmp_path, "u1|今天天气很好|SSB0005\nu2|我们一起回家|SSB0009\n")
    assert {entry.speaker: entry.text for entry in found} == {"SSB0005": "今天天气很好", "SSB0009": "我们一起回家"}


def test_a_format_that_does_not_fit_is_refused(tmp_path):
    with pytest.raises(UserError, match=r"seems to hold audio\|speaker\|language\|text"):
        read(tmp_path, "a.wav|anna|EN|Hello.\n", layout="vits")
    with pytest.raises(UserError, match="more columns than that layout"):
        read(tmp_path, "a.wav|anna|so|yes\n", layout="vits")


def test_a_single_row_with_a_column_too_many_or_too_few_is_counted(tmp_path):
    found = read(tmp_path, "audio_file|text\na.wav|Hello.|anna\nb.wav|p225|Hello.\nc.wav|x|y\n" + "d.wav|So.\n" * 3)
    assert [bool(entry.problem) for entry in found] == [True, True, False, False, False, False]
    found = read(tmp_path, "audio_file|text|speaker\na.wav|Hello.|anna\nb.wav|anna\nc.wav|Hello.\n")
    assert [bool(entry.problem) for entry in found] == [False, True, False]


@pytest.mark.parametrize(
    ("times", "segment"),
    [
        ({"offset": None, "duration": 2}, "#t=0,2"),
        ({"start_ms": 1500, "end_ms": 4000}, "#t=1.5,4"),
        ({"start_time": "01:02.5", "duration": 1}, "#t=62.5,63.5"),
        ({"start": None, "end": None, "duration": None}, "None"),
        ({"duration": 2}, "None"),
    ],
)
def test_times_cut_segments(tmp_path, times, segment):
    (entry,) = read(tmp_path, json.dumps({"audio_filepath": "a.wav", "text": "x"} | times), "manifest.json")
    assert (str(entry.segment), entry.problem) == (segment, "")


def test_an_empty_start_is_not_taken_for_zero(tmp_path):
    found = read(tmp_path, "audio_file|text|start|end\na.wav|One.|0|2\na.wav|Two.||4\n")
    assert [entry.problem for entry in found] == ["", "it has an end, but its start is empty"]


def test_an_infinite_offset_is_not_taken_for_a_missing_one(tmp_path):
    rows = [{"audio_filepath": "a.wav", "text": "x", "duration": 1, "offset": float(v)} for v in ("nan", "inf")]
    found = read(tmp_path, "\n".join(map(json.dumps, rows)), "manifest.json")
    assert ["not a time" in entry.problem for entry in found] == [False, True]


def test_no_break_spaces_are_spaces(tmp_path):
    (entry,) = read(tmp_path, "audio_file|text\na.wav|Bonjour\xa0Marie\u202f!\n")
    assert entry.text == "Bonjour Marie !"


def test_rows_of_very_many_columns_are_refused(tmp_path):
    wide = 'a.wav|"x' + "|" * 900_000 + "y\n"
    with pytest.raises(UserError, match="line 1, has over 1,000 columns"):
        read(tmp_path, wide * 3)
    assert "over 2 columns" in read(tmp_path, "audio_file|text\n" + "a.wav|So far.\n" * 300 + wide)[-1].problem


@pytest.mark.parametrize("path", ["durations/a{}.npy", "a{}.npy", "mels\\a{}.f0", "feats/a{}", "voices/anna.pt"])
@pytest.mark.parametrize("row", ["wavs/a{0}.wav|{1}|This is its text.", "wavs/a{0}.wav|This is its text.|{1}"])
def test_a_column_of_paths_is_no_speaker(tmp_path, path, row):
    with pytest.raises(UserError, match="has no header") as refusal:
        read(tmp_path, "\n".join(row.format(number, path.format(number)) for number in range(6)))
    assert "other" in str(refusal.value).splitlines()[3]


@pytest.mark.parametrize("speaker", ["j.doe", "en/7"])
def test_speakers_may_have_dots_and_slashes(tmp_path, speaker):
    found = read(tmp_path, "\n".join(f"wavs/a{number}.wav|{speaker}|This is its text." for number in range(6)))
    assert {entry.speaker for entry in found} == {speaker}
