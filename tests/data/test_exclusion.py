import csv

import pytest

from tts_ds.data.sampling import exclusion
from tts_ds.data.sampling.exclusion import read_exclusions, unmatched_exclusions, write_exclusions
from tts_ds.utils.rng import key_of

PATHS = ["a.wav", "дом 1.wav", "# 1.wav", "=1+1.wav", "a\tb\n.wav", " a.wav ", '"a"', "w\\new.wav", "\udce9", "😀\r"]


@pytest.mark.parametrize("name", [None, "books", "-odd"])
def test_any_path_comes_back_as_written_and_none_is_a_formula(tmp_path, name):
    path = tmp_path / "list.txt"
    write_exclusions(path, [(name, audio) for audio in PATHS], ["a note"])
    assert set(read_exclusions(str(path), name or "any").tolist()) >= {key_of(audio) for audio in PATHS}
    assert len(read_exclusions(str(path), "other", as_spelled=True)) == (0 if name else len(PATHS))
    cells = [cell for row in csv.reader(path.read_text().splitlines(), delimiter="\t") for cell in row]
    assert not [cell for cell in cells if cell.startswith(tuple("=+-@"))]


def test_a_spreadsheets_quotes_are_read(tmp_path):
    (tmp_path / "list.txt").write_text('"# 2 of 9, at most"\n"books"\t"a, b.wav"\n"a ""b"".wav"\t\n')
    found = read_exclusions(str(tmp_path / "list.txt"), "books")
    assert set(found.tolist()) == {key_of("a, b.wav"), key_of('a "b".wav')}


def test_a_list_is_parsed_once_for_all_sources_and_again_when_it_changes(tmp_path):
    path, parsed_before = tmp_path / "list.txt", exclusion._parse.cache_info().misses
    path.write_text("./x/../a.wav\nbooks\tb.wav\ntalks\tc//d.wav\n")
    matched = {name: read_exclusions(str(path), name) for name in ("books", "talks")}
    assert {key_of("a.wav"), key_of("c/d.wav")} < set(matched["talks"].tolist())
    assert unmatched_exclusions(str(path), matched) == []
    assert unmatched_exclusions(str(path), {"talks": matched["books"]}) == ["b.wav", "c//d.wav"]
    assert exclusion._parse.cache_info().misses == parsed_before + 1
    path.write_text(path.read_text().replace("b.wav", "e.wav"))
    assert key_of("e.wav") in read_exclusions(str(path), "books").tolist()
    path.write_text("# nothing\n")
    assert not len(read_exclusions(str(path), "books")) and unmatched_exclusions(str(path), matched) == []
