"""What `inspect` says of unsure numbers, and of filters."""

import json

from tests.support.recordings import write_tones
from tts_ds.cli import main
from tts_ds.data.inspection import describe, inspect_shards, open_finished
from tts_ds.data.prepare import PrepareOptions, prepare


def test_clips_with_unsure_numbers_are_counted_by_language(tmp_path, capsys):
    listing = write_tones(tmp_path / "corpus", 5) / "metadata.csv"
    header, *rows = listing.read_text().splitlines()
    texts = ["1 Katze|de", "3 Katzen|de", "Katzen|de", "2 книги|ru", "3 cats|en"]
    lines = [f"{row.partition('|')[0]}|{text}" for row, text in zip(rows, texts, strict=True)]
    listing.write_text("\n".join([f"{header.partition('|')[0]}|text|language", *lines]))
    prepare(tmp_path / "corpus", tmp_path / "shards", PrepareOptions(workers=1, held_out=0))
    assert main(["inspect", str(tmp_path / "shards"), "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["unsure_clips"] == {
        "de": {"read": 3, "unsure": 1, "example": "1"},
        "ru": {"read": 1, "unsure": 1, "example": "2"},
    }
    assert main(["inspect", str(tmp_path / "shards")]) == 0
    assert "de, 1 of 3 read, such as '1'" in capsys.readouterr().out


def test_a_filter_that_finds_nothing_leaves_nothing_out(tone_shards):
    facts = inspect_shards([open_finished(str(tone_shards))]) | {"hours": 2.0}
    table = describe(facts | {"hours_kept": {"duplicates": 2.0, "below data.min.mos (3)": 1.5, "all": 1.5}})
    assert [line.split() for line in table.splitlines()[-4:]] == [
        ["left", "out", "share", "kept"],
        ["0.000", "0.0%", "2.000", "duplicates"],
        ["0.500", "25.0%", "1.500", "below", "data.min.mos", "(3)"],
        ["0.500", "25.0%", "1.500", "all", "filters", "together"],
    ]
