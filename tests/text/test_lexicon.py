import pytest

from tts_ds.errors import UserError
from tts_ds.inference.texts import read_lexicon

TEXT = "Tomato, SQL and Nguyen in new york."
SAID = "[[təˈmɑːtoʊ]], sequel and win in noo york."


def applied(lexicon, text):
    return read_lexicon(lexicon).applied(text, lambda entry: entry.said)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize(
    "content",
    [
        "tomato,/təˈmɑːtoʊ/\nSQL,sequel\nNguyen,win\nNew York,noo york",
        "TOMATO\t[[təˈmɑːtoʊ]]\r\nsql\tsequel\r\n\r\nnguyen\twin\t\r\nNEW YORK\tnoo york\r\n",
        "# Names, mostly\ntomato /təˈmɑːtoʊ/\nSQL sequel\nNguyen win\nNew York   noo york\n",
        'sep=;\n"Word";"Pronunciation"\n"tomato";"[təˈmɑːtoʊ]"\n;\nSQL;sequel\nNguyen;win\nNew York;noo york\n',
        "Names,,,\nnote,IPA,word,respelling\nUK,təˈmɑːtoʊ,tomato,\n,,SQL,sequel\n,,Nguyen,win\n,,New York,noo york",
        "| word | say as |\n|---|---|\n| tomato | /təˈmɑːtoʊ/ |\n|SQL|sequel|\n|Nguyen|win|\n|New York|noo york|",
        "tomato = /təˈmɑːtoʊ/\nSQL = sequel\nNguyen = win\nSQL = sequel\nNew York = noo york",
        "tomato: /təˈmɑːtoʊ/\nSQL: sequel\nNguyen: win\nNew York: noo york",
        "from,to\ntomato,/təˈmɑːtoʊ/;\nSQL,sequel # the language\n'Nguyen','win';\n“New York”,noo york;",
        "tomato => /təˈmɑːtoʊ/\nSQL => sequel\nNguyen => win\nNew York => noo york",
        "- tomato - /təˈmɑːtoʊ/\n- SQL – sequel\n- Nguyen - win\n- New York - noo york",
    ],
)
def test_a_lexicon_reads_alike_however_it_was_saved(tmp_path, content, encoding):
    (tmp_path / "words").write_bytes(content.encode(encoding))
    assert applied(tmp_path / "words", TEXT) == SAID


def test_a_file_in_capitals_asks_for_no_word_to_be_spelled_out(tmp_path):
    (tmp_path / "words").write_text("SQL,SEQUEL\nAI,A I\n")
    assert applied(tmp_path / "words", "sql ai") == "sequel A I"


@pytest.mark.parametrize(
    ("lexicon", "text", "expected"),
    [
        ({"Don": "x"}, "Don's DON don't Donald", "x's x don't Donald"),
        ({"US": "you ess", "us": "uss"}, "US us Us", "you ess uss uss"),
        ({"C": "see", "C++": "x", "5": "y"}, "C++ C 5.5 5.", "x see 5.5 y."),
        ({"Orly": "x", "été": "y"}, "d’Orly ÉTÉ", "d’x y"),
        ({"重庆": "崇庆"}, "我在重庆市", "我在崇庆市"),
        ({"X-ray": "/eks/ ray"}, "x‑ray X–ray", "[[eks]] ray [[eks]] ray"),
        ({"a": "b", "b": "c"}, "a b", "b c"),
    ],
)
def test_an_entry_matches_whole_words(lexicon, text, expected):
    assert applied(lexicon, text) == expected


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("a,b\nc\n", "Line 2 of .* does not have both"),
        ("a,b\nc,d,e\n", "Line 2 of .* has 3 cells"),
        ("word,say\nc,d,e\n", "Line 2 of .* more cells than the header"),
        ("a,b\n\na,c\n", "Line 3 of .* Line 1 of"),
        ('a,b\nc,"d\ne"\n', "Line 2 of .* not closed"),
        ("TOMATO  T AH0 M EY1 T OW2\n", "Line 1 of .* ARPAbet"),
        ('<?xml version="1.0"?>\n<lexicon/>', "XML or JSON"),
        ("/kɒt/\tcot\n", "Line 1 of .* Put the word first"),
        ("SQL sequel\nNew York noo york\n", "Line 2 of .* a word or with a phrase"),
        ("read\t/riːd/, /rɛd/\n", "Line 1 of .* two ways"),
        ("word,respelling\n", "no entries"),
        ("a,b\n" * 1_100_000, "limit of 4 MB"),
    ],
    ids=range(12),
)
def test_a_lexicon_that_cannot_be_read_names_the_cause(tmp_path, content, message):
    (tmp_path / "words").write_text(content)
    with pytest.raises(UserError, match=message):
        read_lexicon(tmp_path / "words")
