import fcntl
import itertools
import json
import multiprocessing
import os
import signal
import sys

import pytest

from tests.support.recordings import audio_bytes, tone, write_tones
from tts_ds.cli import main
from tts_ds.data.corpus import Corpus
from tts_ds.data.format.index import Index
from tts_ds.data.prepare import ArrayTask, PrepareOptions, prepare, prepare_part
from tts_ds.data.prepare.destination import FinishedError
from tts_ds.errors import UserError

OPTIONS = PrepareOptions(workers=1, shard_clips=3)
FORK = multiprocessing.get_context("fork")


def files_in(folder):
    return {path.relative_to(folder): path.is_file() and path.read_bytes() for path in folder.rglob("*")}


@pytest.fixture(autouse=True)
def without_syncing(monkeypatch):
    """It is slow, and matters only when the whole machine stops."""
    monkeypatch.setattr(os, "fsync", lambda _: None)


@pytest.fixture
def corpus(tmp_path):
    """Three shards. The last has a duplicate and a missing file."""
    corpus = write_tones(tmp_path / "corpus", 7)
    with (corpus / "metadata.csv").open("a") as listing:
        listing.write("wavs/take 2.0.wav|again|speaker0\nwavs/none.wav|lost|speaker0\n")
    return corpus


@pytest.fixture
def unbroken(corpus, tmp_path):
    prepare(corpus, tmp_path / "unbroken", OPTIONS)
    return files_in(tmp_path / "unbroken")


def is_killed(step, command, *arguments):
    """Run a command, and SIGKILL it just before its `step`-th change to a folder."""

    def run():
        steps = itertools.count()

        def hook(event, _):
            if event in ("os.rename", "os.remove", "os.mkdir", "os.rmdir", "os.link") and next(steps) == step:
                os.kill(os.getpid(), signal.SIGKILL)

        sys.addaudithook(hook)
        command(*arguments)

    process = FORK.Process(target=run)
    process.start()
    process.join()
    assert process.exitcode in (0, -signal.SIGKILL)
    return bool(process.exitcode)


def test_a_kill_at_any_step_costs_no_finished_shard_and_changes_no_byte(corpus, unbroken, tmp_path, capsys):
    kept = set()
    for step in itertools.count():
        folder = tmp_path / str(step)
        if not is_killed(step, prepare, corpus, folder, OPTIONS):
            break
        if (folder / "index.json").exists():
            assert unbroken.items() <= files_in(folder).items()
        else:
            with pytest.raises(UserError):
                Index(folder)
        first = folder / ".unfinished/part-000000.tar"
        written = first.stat().st_mtime_ns if first.exists() and first.with_suffix(".json").exists() else None
        try:
            prepare(corpus, folder, OPTIONS)
        except FinishedError:
            assert step > 40
        assert files_in(folder) == unbroken, step
        kept.add(written and written == (folder / "shard-000000.tar").stat().st_mtime_ns)
    assert kept == {None, True}
    assert "2 of 3 shards are done already" in capsys.readouterr().err


@pytest.mark.parametrize("has_locks", [True, False])
def test_tasks_that_run_at_once_merge_once(corpus, unbroken, tmp_path, monkeypatch, has_locks):
    if not has_locks:
        monkeypatch.setattr(fcntl, "flock", lambda *_: None)
    for attempt in range(3):
        start, merges = FORK.Barrier(4), FORK.Value("i", 0)

        def run(index, folder=tmp_path / str(attempt), start=start, merges=merges):
            start.wait()
            merged = prepare_part(corpus, folder, OPTIONS, ArrayTask(index, 4)) is not None
            with merges.get_lock():
                merges.value += merged

        processes = [FORK.Process(target=run, args=(index,)) for index in range(4)]
        for process in processes:
            process.start()
        for process in processes:
            process.join()
        assert ([process.exitcode for process in processes], merges.value) == ([0] * 4, 1)
        assert files_in(tmp_path / str(attempt)) == unbroken


@pytest.mark.parametrize("shard_clips", [1, 2, 4, 7])
def test_a_task_of_a_large_array_reads_the_list_once(tmp_path, monkeypatch, shard_clips):
    corpus, options = write_tones(tmp_path / "corpus", 29), PrepareOptions(workers=1, shard_clips=shard_clips)
    prepare(corpus, tmp_path / "alone", options)
    passes, entries = [], Corpus.entries
    monkeypatch.setattr(Corpus, "entries", lambda self: passes.append(1) or entries(self))
    for index in range(5):
        prepare_part(corpus, tmp_path / "shared", options, ArrayTask(index, 5))
    assert len(passes) == 5 and files_in(tmp_path / "shared") == files_in(tmp_path / "alone")


def test_a_hidden_duplicate_comes_back_when_its_original_changes(corpus, tmp_path):
    (corpus / "copy.wav").write_bytes((corpus / "wavs/take 2.0.wav").read_bytes())
    listing = corpus / "metadata.csv"
    listing.write_text(listing.read_text().replace("wavs/take 2.0.wav|again", "copy.wav|again"))
    for step in itertools.count(12, 2):
        folder = tmp_path / str(step)
        assert is_killed(step, prepare, corpus, folder, OPTIONS)
        if any(b"__duplicate__" in tar.read_bytes() for tar in folder.glob(".unfinished/*.tar")):
            break
    (folder / ".unfinished/index.json").unlink(missing_ok=True)
    (corpus / "wavs/take 2.0.wav").write_bytes(audio_bytes(tone(hertz=990)))
    assert prepare(corpus, folder, OPTIONS).clips == prepare(corpus, tmp_path / "fresh", OPTIONS).clips == 8
    assert files_in(folder) == files_in(tmp_path / "fresh")


def test_a_task_that_was_killed_in_its_merge_can_finish_it(corpus, unbroken, tmp_path):
    for step in itertools.count(12, 4):
        folder = tmp_path / str(step)
        assert prepare_part(corpus, folder, OPTIONS, ArrayTask(0, 2)) is None
        assert is_killed(step, prepare_part, corpus, folder, OPTIONS, ArrayTask(1, 2))
        if (folder / ".unfinished/merger").exists():
            break
    assert prepare_part(corpus, folder, OPTIONS, ArrayTask(1, 2)).clips == 7
    assert files_in(folder) == unbroken


def test_slurm_names_the_part_and_the_plain_command_finishes(corpus, unbroken, tmp_path, monkeypatch, capsys):
    command = ["prepare", str(corpus), str(tmp_path / "shards"), "--shard-clips", "3", "--workers", "1", "--json"]
    with monkeypatch.context() as slurm:
        for name, value in {"ID": "6", "MIN": "5", "COUNT": "3"}.items():
            slurm.setenv(f"SLURM_ARRAY_TASK_{name}", value)
        assert main(command) == 0
    assert json.loads(capsys.readouterr().out) == {"part": "1/3", "merged": False}
    assert main(["inspect", str(tmp_path / "shards")]) == 2
    assert "unfinished: 1 of 3 shards are done" in capsys.readouterr().err
    monkeypatch.chdir(tmp_path)
    assert main(["prepare", "corpus", *command[2:]]) == 0
    assert files_in(tmp_path / "shards") == unbroken


def test_another_job_is_refused_with_the_difference(corpus, tmp_path):
    folder, listing = tmp_path / "shards", corpus / "metadata.csv"
    prepare_part(corpus, folder, OPTIONS, ArrayTask(0, 3))
    before = files_in(folder)
    with pytest.raises(UserError, match=r"1 of 3 shards.*--shard-clips was 3 and is now 4\. To continue"):
        prepare(corpus, folder, PrepareOptions(shard_clips=4))
    listing.write_text(listing.read_text().replace("clip 5", "clip five"))
    for task in (ArrayTask(), ArrayTask(1, 3)):
        with pytest.raises(UserError, match="the hash of the list was"):
            prepare_part(corpus, folder, OPTIONS, task)
    assert files_in(folder) == before
    # Version 2 took a corpus's test split too, so its parts hold other clips of the same list.
    for version in (2, 99):
        (folder / ".unfinished/job.json").write_text(f'{{"version": {version}}}')
        with pytest.raises(UserError, match="another version"):
            prepare(corpus, folder, OPTIONS)
    (folder / "shard-000000.tar").write_text("mine")
    with pytest.raises(UserError, match=r"already holds shard-000000\.tar"):
        prepare(corpus, folder, OPTIONS)


def test_parts_are_checked():
    def slurm(**values):
        return ArrayTask.of_slurm({f"SLURM_ARRAY_TASK_{name}": str(value) for name, value in values.items()})

    assert slurm() == ArrayTask(0, 1)
    assert slurm(ID=7, MIN=1, MAX=10, STEP=3, COUNT=4) == ArrayTask.parse("2/4")
    with pytest.raises(UserError, match="not a plain range"):
        slurm(ID=1, MIN=1, MAX=7, STEP=1, COUNT=3)
    for written in ("4/4", "0/0", "-1/4", "3", ""):
        with pytest.raises(UserError, match="--part is"):
            ArrayTask.parse(written)
