import json

import pytest

from tests.support.recordings import write_tones
from tts_ds.cli import main


@pytest.fixture
def shards(tmp_path):
    corpus = write_tones(tmp_path / "corpus", 5)
    (corpus / "wavs/take 2.4.wav").unlink()
    assert main(["prepare", str(corpus), str(tmp_path / "shards"), "--json", "--sample-rate", "16000"]) == 0
    return tmp_path / "shards"


def test_both_commands_print_the_same_object(capsys, shards):
    prepared = json.loads(capsys.readouterr().out)
    assert (prepared["clips"], prepared["speakers"], prepared["skipped"]) == (4, 3, {"missing_audio": 1})
    assert prepared["hours"] == pytest.approx((0.4 + 0.75 + 0.55 + 0.9) / 3600)
    assert main(["inspect", str(shards), "--json", "--verify"]) == 0
    assert json.loads(capsys.readouterr().out) == prepared
    assert main(["inspect", str(shards)]) == 0
    assert "1 missing_audio" in capsys.readouterr().out


def test_inspect_names_a_damaged_shard(capsys, shards):
    tar = shards / "shard-000000.tar"
    content = bytearray(tar.read_bytes())
    content[700] ^= 1
    tar.write_bytes(content)
    assert main(["inspect", str(shards), "--verify"]) == 2
    assert "shard-000000.tar is damaged" in capsys.readouterr().err
    tar.write_bytes(content[:2000])
    assert main(["inspect", str(shards)]) == 2
    assert "shard-000000.tar has 2,000 bytes" in capsys.readouterr().err


def test_a_missing_corpus_ends_in_a_message(capsys, tmp_path):
    assert main(["prepare", str(tmp_path / "none"), str(tmp_path / "shards")]) == 2
    assert "does not exist" in capsys.readouterr().err
    assert not (tmp_path / "shards").exists()
