import pytest

from tests.recordings import samples_of, write_tones
from tts_ds.data.format.index import Index
from tts_ds.data.prepare import PrepareOptions, prepare
from tts_ds.data.prepare.validation_split import held_out_speakers
from tts_ds.errors import UserError


def test_whole_speakers_are_held_out_and_give_no_text(tmp_path):
    options = PrepareOptions(held_out=4, held_out_by="speaker", workers=1, shard_clips=5)
    summary = prepare(write_tones(tmp_path / "corpus", 12), tmp_path / "shards", options)
    index = Index(tmp_path / "shards")
    (speaker,), samples = summary.held_out_speakers, samples_of(index)
    assert index["held_out"].tolist() == [sample.speaker == speaker for sample in samples]
    assert summary.held_out == 4
    assert set(index.sample_texts()) == {sample.text for sample in samples if sample.speaker != speaker}


def test_about_the_wanted_clips_and_never_every_speaker():
    clips = {f"speaker{number}": 5 + number % 40 for number in range(300)}
    assert abs(sum(clips[name] for name in held_out_speakers(clips, 256)) - 256) <= 3
    assert len(held_out_speakers(clips, 10**6)) == 299
    assert held_out_speakers({"large": 900, "small": 700, "": 3}, 10) == {"small"}


def test_one_speaker_is_refused_before_any_work(tmp_path):
    with pytest.raises(UserError, match=r"two speakers.*--held-out-by clip"):
        prepare(write_tones(tmp_path / "corpus", 1), tmp_path / "shards", PrepareOptions(held_out_by="speaker"))
    assert not (tmp_path / "shards").exists()


def test_a_rare_language_gets_validation_clips(tmp_path, monkeypatch):
    monkeypatch.setattr("tts_ds.data.prepare.validation_split._MOST_BY_DEFAULT", 1)
    listing = write_tones(tmp_path / "corpus", 48) / "metadata.csv"
    header, *rows = listing.read_text().splitlines()
    tags = ["en", "de", "fr"] * 16
    listing.write_text("\n".join(map("|".join, [(header, "language"), *zip(rows, tags, strict=True)])))
    prepare(listing, tmp_path / "shards", PrepareOptions(workers=1))
    index = Index(tmp_path / "shards")
    assert sorted(index["language"][index.validation_rows]) == [0, 1, 2]
    assert len(index.sample_texts()) == 45
