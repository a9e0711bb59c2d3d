"""Lhotse's recordings and supervisions, from before any cuts are made of them."""

import pytest

from tests.support.corpora import put_cuts
from tts_ds.data.corpus import open_corpus
from tts_ds.errors import UserError

SOURCE = {"type": "file", "channels": [0, 1], "source": "long.wav"}
RECORDING = {"id": "r", "sources": [SOURCE], "sampling_rate": 8000, "num_samples": 80_000, "duration": 10}
SUPERVISION = {
    "id": "s",
    "recording_id": "r",
    "start": 2,
    "duration": 1.5,
    "channel": 1,
    "text": "One.",
    "speaker": "a",
}


def write(folder, name="{}.jsonl.gz", supervisions=(SUPERVISION,)):
    put_cuts(folder / name.format("recordings"), [RECORDING])
    put_cuts(folder / name.format("supervisions"), supervisions)


@pytest.mark.parametrize("name", ["{}.jsonl.gz", "books_{}_train.jsonl.gz"])
@pytest.mark.parametrize("given", ["above", "folder", "list"])
def test_each_supervision_is_a_clip_of_its_recording(tmp_path, name, given):
    write(tmp_path / "manifests", name)
    folder = tmp_path / "manifests"
    path = {"above": tmp_path, "folder": folder, "list": folder / name.format("supervisions")}[given]
    (entry,) = open_corpus(path).entries()
    assert (entry.audio, entry.text, entry.speaker, entry.problem) == ("long.wav", "One.", "a", "")
    assert (entry.segment.start, entry.segment.seconds, entry.segment.channel) == (2, 1.5, 1)


def test_a_supervision_without_its_audio_is_a_problem_of_its_own(tmp_path):
    write(tmp_path, supervisions=[SUPERVISION | {"recording_id": "x"}, SUPERVISION | {"start": 9}, SUPERVISION])
    missing, beyond, sound = (entry.problem for entry in open_corpus(tmp_path).entries())
    assert "is not in recordings.jsonl.gz" in missing and "reaches outside" in beyond and not sound


def test_cuts_are_taken_in_place_of_the_supervisions_that_they_were_made_from(tmp_path):
    write(tmp_path / "a-manifests")
    cut = {"id": "c", "start": 0, "duration": 10, "recording": RECORDING}
    put_cuts(tmp_path / "fbank/cuts.jsonl.gz", [cut | {"supervisions": [SUPERVISION | {"text": "Cut."}]}])
    assert [entry.text for entry in open_corpus(tmp_path).entries()] == ["Cut."]


def test_cuts_of_the_dev_split_alone_do_not_hide_the_training_split(tmp_path):
    for split in ("train", "dev"):
        write(tmp_path / "manifests", f"{{}}_{split}.jsonl.gz", [SUPERVISION | {"text": split}])
    cut = {"id": "c", "start": 0, "duration": 10, "recording": RECORDING}
    put_cuts(tmp_path / "fbank/cuts_dev.jsonl.gz", [cut | {"supervisions": [SUPERVISION | {"text": "Cut."}]}])
    assert [entry.text for entry in open_corpus(tmp_path).entries()] == ["train", "Cut."]


def test_one_list_without_the_other_is_explained(tmp_path):
    write(tmp_path)
    with pytest.raises(UserError, match="Give their supervisions"):
        list(open_corpus(tmp_path / "recordings.jsonl.gz").entries())
    (tmp_path / "recordings.jsonl.gz").unlink()
    with pytest.raises(UserError, match="recordings are not beside it"):
        list(open_corpus(tmp_path).entries())
