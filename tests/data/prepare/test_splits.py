"""A corpus's own dev and test splits stay out of its shards."""

import io
import json
import tarfile

import pytest

from tests.support.recordings import audio_bytes, samples_of, tone
from tts_ds.data.format.index import Index
from tts_ds.data.prepare import PrepareOptions, prepare
from tts_ds.errors import UserError


def write(folder, files):
    """`files` has each file's text, or None for audio, which is different each time."""
    for number, (name, content) in enumerate(files.items()):
        path = folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(audio_bytes(tone(hertz=200 + 30 * number)) if content is None else content.encode())


def prepared(corpus, **options):
    """Return the texts in the shards, and the counts of what was skipped."""
    shards = corpus.with_name(f"shards{len(options)}")
    summary = prepare(corpus, shards, PrepareOptions(workers=1, held_out=0, **options))
    return sorted(sample.text for sample in samples_of(Index(shards))), summary.skipped


def listed(train, test):
    return {
        f"{train}/metadata.csv": "audio_file|text\na.wav|kept",
        f"{test}/metadata.csv": "audio_file|text\na.wav|left out",
        f"{train}/a.wav": None,
        f"{test}/a.wav": None,
    }


def side_by_side(train, test):
    return {f"{train}/a.wav": None, f"{train}/a.txt": "kept", f"{test}/b.wav": None, f"{test}/b.txt": "left out"}


def kaldi(train, test):
    tables = {f"{name}/wav.scp": "u a.wav" for name in (train, test)}
    return tables | {
        f"{train}/text": "u kept",
        f"{test}/text": "u left out",
        f"{train}/a.wav": None,
        f"{test}/a.wav": None,
    }


TWO_CLIPS = {"a.wav": None, "b.wav": None}
COMMON_VOICE = "client_id\tpath\tsentence\n"
CORPORA = {
    "folders": listed("train", "test"),
    "validation": listed("training", "validation"),
    **{name: side_by_side("Train", name) for name in ("DEV", "evaluation", "testSet", "held-out", "val2")},
    **{f"lists in {name}": listed(name, "testset") for name in ("trainset", "TrainData", "trn")},
    **{name: side_by_side(name, "eval1") for name in ("tr_no_dev", "train_without_test")},
    "spaces": side_by_side("My Training Set", "my test data 2"),
    "named by its size": kaldi("data/small", "data/dev"),
    "lists beside the whole": {
        "metadata.csv": "audio_file|text\na.wav|kept\nb.wav|left out",
        "metadata_train.csv": "audio_file|text\na.wav|kept",
        "metadata_val.csv": "audio_file|text\nb.wav|left out",
        "test_notes.txt": "This is no list.",
        **TWO_CLIPS,
    },
    "column without train": {"metadata.csv": "audio_file,text,split\na.wav,kept,\nb.wav,left out,test", **TWO_CLIPS},
    "nested": side_by_side("train_data/train", "train_data/test"),
    "one language has no training split": side_by_side("en/train", "de/test"),
    "librispeech": {
        "train-clean-100/1/2/1-2.trans.txt": "1-2-0000 kept",
        "train-clean-100/1/2/1-2-0000.wav": None,
        "dev-other/3/4/3-4.trans.txt": "3-4-0000 left out",
        "dev-other/3/4/3-4-0000.wav": None,
    },
    "file lists": {
        "ljs_train_filelist.txt": "audio_file|text\na.wav|kept",
        "ljs_val_filelist.txt": "audio_file|text\nb.wav|left out",
        **TWO_CLIPS,
    },
    "audio folders": {
        "metadata.csv": "audio_file|text\nwavs/train/a.wav|kept\nwavs/test/b.wav|left out",
        "wavs/train/a.wav": None,
        "wavs/test/b.wav": None,
    },
    "column": {"metadata.csv": "audio_file,text,Split\na.wav,kept,train\nb.wav,left out,dev", **TWO_CLIPS},
    "json": {
        "metadata.jsonl": '{"audio": "a.wav", "text": "kept", "subset": "train"}\n'
        '{"audio": "b.wav", "text": "left out", "subset": "test"}',
        **TWO_CLIPS,
    },
    "common voice": {
        "validated.tsv": f"{COMMON_VOICE}x\ta.wav\tkept\ny\tb.wav\tleft out\n",
        "test.tsv": f"{COMMON_VOICE}y\tb.wav\tleft out\n",
        "dev.tsv": COMMON_VOICE,
        "clips/a.wav": None,
        "clips/b.wav": None,
    },
}


@pytest.mark.parametrize("name", CORPORA)
def test_they_are_left_out_unless_all_splits_are_asked_for(tmp_path, name):
    write(tmp_path / "corpus", CORPORA[name])
    assert prepared(tmp_path / "corpus") == (["kept"], {"evaluation_subset": 1})
    assert prepared(tmp_path / "corpus", all_splits=True) == (["kept", "left out"], {})


@pytest.mark.parametrize(
    "files",
    [
        side_by_side("dev", "test"),
        side_by_side("train/val", "train/dev"),
        side_by_side("contest", "restraint"),
        side_by_side("Night Train", "Child Development"),
        {"the_train.wav": None, "the_train.txt": "kept", "a_test.wav": None, "a_test.txt": "left out"},
    ],
    ids=["no training split", "speakers", "other words", "titles", "names of clips"],
)
def test_such_a_word_elsewhere_is_no_split(tmp_path, files):
    write(tmp_path / "corpus", files)
    assert prepared(tmp_path / "corpus") == (["kept", "left out"], {})


@pytest.mark.parametrize(
    "files",
    [
        listed("data", "test"),
        listed("train/en", "test"),
        {"train/a.wav": None, "train/a.txt": "kept", "test.txt": "audio_file|text\nb/b.wav|left out", "b/b.wav": None},
    ],
)
def test_a_test_split_is_never_taken_for_the_whole_corpus(tmp_path, files):
    write(tmp_path / "corpus", files)
    with pytest.raises(UserError, match=r"only lists found .* are of dev or test splits"):
        prepared(tmp_path / "corpus")


def test_so_it_is_with_tars(tmp_path):
    (tmp_path / "corpus").mkdir()
    for name, text, hertz in (("train-000.tar", "kept", 200), ("test-000.tar", "left out", 300)):
        members = {"a.wav": audio_bytes(tone(hertz=hertz)), "a.json": json.dumps({"text": text}).encode()}
        with tarfile.open(tmp_path / "corpus" / name, "w") as tar:
            for member, content in members.items():
                header = tarfile.TarInfo(member)
                header.size = len(content)
                tar.addfile(header, io.BytesIO(content))
    assert prepared(tmp_path / "corpus")[0] == ["kept"]
    assert prepared(tmp_path / "corpus", all_splits=True)[0] == ["kept", "left out"]
