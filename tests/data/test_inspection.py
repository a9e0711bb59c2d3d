import json
import subprocess
import sys

import numpy as np
import pytest

from tests.support.indexes import write_index
from tests.support.recordings import write_tones
from tts_ds.cli import main
from tts_ds.config.schema import TextConfig
from tts_ds.data.inspection import figures, inspect_shards
from tts_ds.data.prepare import PrepareOptions, prepare
from tts_ds.text.tokenizer import Tokenizer


@pytest.fixture
def folders(tmp_path):
    """0.4 + 0.75 s of English by two speakers, and 0.4 + 0.75 + 0.55 s in no stated language by three."""
    listing = write_tones(tmp_path / "a", 2) / "metadata.csv"
    header, *rows = listing.read_text().splitlines()
    listing.write_text("\n".join([f"{header}|language", *(f"{row}|en" for row in rows)]))
    write_tones(tmp_path / "b", 3)
    for name in "ab":
        prepare(tmp_path / name, tmp_path / f"{name}-shards", PrepareOptions(workers=1))
    return [str(tmp_path / f"{name}-shards") for name in "ab"]


def test_several_folders_are_summed(folders, tmp_path, capsys):
    checkpoint = tmp_path / "run/checkpoints/update-00000010"
    checkpoint.mkdir(parents=True)
    (checkpoint / "tokenizer.model").write_bytes(Tokenizer.train(TextConfig(), dict.fromkeys("clip 0", 1), []).model)
    (checkpoint / "state.json").write_text('{"version": 1, "espeak": null, "recipe": {"text": {}}}')
    assert main(["inspect", *folders, "--json", "--run", str(tmp_path / "run")]) == 0
    facts = json.loads(capsys.readouterr().out)
    assert (facts["clips"], facts["speakers"], facts["unknown_symbols"]) == (5, 5, {"1": 2, "2": 1})
    assert [source["hours"] * 3600 for source in facts["sources"]] == pytest.approx([1.15, 1.7])
    assert facts["hours_by_language"] == pytest.approx({"": 1.7 / 3600, "en": 1.15 / 3600})
    assert [each["name"][-1] for each in facts["top_speakers"]] == list("11200")
    rates = facts["characters_per_second"]
    assert (rates["slowest"], rates["median"], rates["fastest"]) == (8, 10.9, 15)
    assert main(["inspect", *folders, "--tokenizer", str(checkpoint / "tokenizer.model")]) == 0
    assert "2 outside the vocabulary: '1' x 2, '2' x 1" in capsys.readouterr().out
    assert main(["inspect", *folders, "--run", str(tmp_path)]) == 2


def test_a_run_on_phonemes_is_asked_for_phonemes(folders, tmp_path, capsys):
    (tmp_path / "tokenizer.model").write_bytes(Tokenizer.train(TextConfig(), dict.fromkeys("klp", 1), []).model)
    (tmp_path / "state.json").write_text(
        '{"version": 1, "espeak": "1.52.0", "recipe": {"text": {"phonemes": "en-us"}}}'
    )
    assert main(["inspect", *folders, "--json", "--run", str(tmp_path)]) == 0
    unknown = json.loads(capsys.readouterr().out)["unknown_symbols"]
    assert ("ɪ" in unknown, "c" in unknown) == (True, False)


def synthetic(folder, **arguments):
    index = write_index(folder, [300, 701], **arguments)
    (folder / "index/speakers.json").write_text('["few", "many"]')
    return index


def test_a_scan_in_pieces_gives_the_figures_of_the_whole(tmp_path, monkeypatch):
    monkeypatch.setattr(figures, "_SCAN_ROWS", 64)
    index = synthetic(tmp_path)
    facts, seconds = inspect_shards([index]), index["milliseconds"] / 1000
    *spread, bins = facts["clip_seconds"].values()
    assert spread == pytest.approx(np.percentile(seconds, [0, 50, 100]))
    counts = [np.sum((each["from"] <= seconds) & (seconds < each["to"])) for each in bins]
    assert ([each["clips"] for each in bins], sum(counts)) == (counts, 1001)
    assert facts["top_speakers"][0]["hours"] == pytest.approx(seconds[300:].sum() / 3600)


def test_padding_follows_the_lengths(tmp_path):
    def shares(name, seconds):
        return [each["share"] for each in inspect_shards([synthetic(tmp_path / name, seconds=seconds)])["padding"]]

    assert shares("even", (5, 5)) == [0, 0]
    assert [0 < share < 0.1 for share in shares("uneven", (2, 30))] == [True, True]
    assert shares("too long", (40, 50)) == []


def test_it_loads_no_torch(folders):
    script = "import sys; from tts_ds.cli import main; sys.exit(main(sys.argv[1:]) or 'torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script, "inspect", *folders], check=False).returncode == 0
