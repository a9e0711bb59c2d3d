"""`tts-ds encode`, and how a run finds what it wrote."""

import io
import json
import os
import re
import shutil
import sys
import tarfile

import numpy as np
import pytest
import torch

from tests.codecs import TONE_CODEC, ToneCodec, write_codec, write_mimi
from tests.harness.jobs import running
from tests.harness.ranks import ROOT, command
from tests.support.servers import S3Server, serving, wait_until
from tts_ds.audio.codecs import load_extractor
from tts_ds.cli import main
from tts_ds.config.load import load_recipe
from tts_ds.data.loading.fetch import Damage
from tts_ds.data.sampling.sampler import SampledClips
from tts_ds.distributed.world import World
from tts_ds.errors import UserError
from tts_ds.train.start.build import build_context

TINY_LM = ROOT / "tests" / "tiny-lm.yaml"


class SlowCodec(ToneCodec):
    def encode(self, waveforms):
        wait_until(lambda: self.calls < 12 or "GO" in os.environ)
        self.calls += 1
        return super().encode(waveforms)

    calls = 0


@pytest.fixture
def shards(tone_shards, tmp_path):
    return shutil.copytree(tone_shards, tmp_path / "shards")


def encode(shards, *flags, codec=TONE_CODEC):
    return main(["encode", str(shards), "--codec", str(codec), *flags])


def contents(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def context_of(shards, *keys, recipe=TINY_LM):
    world = World(0, 1, torch.device("cpu"), "gloo", torch.distributed.HashStore())
    return build_context(load_recipe(recipe, [f"data.path={shards}", "run.dir=never-written", *keys]), world)


def every_clip(context, inputs=frozenset()):
    sources = context.data.sampler.sources
    return context.loader.reader.including(inputs).read(SampledClips.of(sources, 0, np.arange(len(sources[0].index))))


def write_tar(path, clips):
    with tarfile.open(path, "w") as tar:
        for name, content in (
            (f"{number}.{kind}", each) for number, own in enumerate(clips) for kind, each in own.items()
        ):
            file = io.BytesIO()
            np.save(file, content) if isinstance(content, np.ndarray) else file.write(content)
            member = tarfile.TarInfo(name)
            member.size = file.tell()
            tar.addfile(member, io.BytesIO(file.getvalue()))
    return path


def test_each_clip_gets_the_codes_that_it_has_alone_and_no_byte_changes(shards, tone_shards, capsys):
    import webdataset

    before = contents(shards)
    assert encode(shards, "--json") == 0
    summary = json.loads(capsys.readouterr().out)
    assert contents(shards).items() >= before.items()
    heard = every_clip(context_of(tone_shards, recipe="flow-tiny"))
    assert (summary["clips"], summary["hours"]) == (
        48,
        pytest.approx(sum(c.samples for c in heard) / 8000 / 3600, 1e-3),
    )
    for tar in shards.glob("*.tar"):
        tar.unlink()
    for clip, coded in zip(heard, every_clip(context_of(shards)), strict=True):
        assert (coded.text, coded.source, coded.speaker, len(coded.waveform)) == (
            clip.text,
            clip.source,
            clip.speaker,
            0,
        )
        assert np.array_equal(
            coded.features["codes"], ToneCodec().encode_clips([clip.waveform], torch.device("cpu"))[0]
        )
    tars = sorted(map(str, shards.glob("features/*/*.tar")))
    stock = list(webdataset.WebDataset(tars, shardshuffle=False).decode())
    assert [sample["json"]["text"] for sample in stock] == [clip.text for clip in heard]
    assert stock[0]["codes.npy"].shape[1] == 3


def test_an_array_of_tasks_gives_the_same_bytes_and_is_not_trained_on_until_it_ends(shards, coded_shards, monkeypatch):
    assert encode(shards, "--part", "1/2") == 0
    with pytest.raises(UserError, match=r"is unfinished. Run `tts-ds encode` again"):
        context_of(shards)
    for name, value in {"ID": "0", "COUNT": "2"}.items():
        monkeypatch.setenv(f"SLURM_ARRAY_TASK_{name}", value)
    assert encode(shards) == 0
    assert contents(shards / "features") == contents(coded_shards / "features")


@pytest.mark.slow
def test_it_continues_after_a_kill_under_the_deepspeed_launcher(shards, coded_shards, tmp_path):
    words = [shards, "--codec", f"{__name__}:SlowCodec"]
    with running([sys.executable, "-m", "tts_ds", "encode", *words], tmp_path / "log"):
        wait_until(lambda: list(shards.glob("features/*/work/*.json")))
    (first,) = list(shards.glob("features/*/shard-000000-*.tar"))
    written = first.stat().st_mtime_ns
    done = command("deepspeed", "--num_gpus", 2, "--master_port", 29871, "--module", "tts_ds.encode", *words, GO="1")
    assert "parts are done already" in done.stderr, done.stderr
    assert first.stat().st_mtime_ns == written
    assert [path.read_bytes() for path in sorted(shards.glob("features/*/*.tar"))] == [
        path.read_bytes() for path in sorted(coded_shards.glob("features/*/*.tar"))
    ]


@pytest.mark.slow
def test_shards_in_s3_are_encoded_and_trained_on_there(shards, tmp_path):
    server = S3Server(shards)
    server.start()
    try:
        variables = server.variables | {"XDG_CACHE_HOME": str(tmp_path)}
        done = command("tts-ds", "encode", server.url, "--codec", TONE_CODEC, "--json", **variables)
        assert json.loads(done.stdout)["clips"] == 48, done.stderr
        keys = [f"data.path={server.url}", f"run.dir={tmp_path}/run", "data.workers=1"]
        done = command("tts-ds", "train", TINY_LM, *keys, **variables)
        assert done.returncode == 0, done.stderr
    finally:
        server.stop()


def test_a_web_server_is_read_by_the_folders_name_and_never_written(coded_shards, tmp_path, capsys):
    (folder,) = (coded_shards / "features").iterdir()
    with serving(coded_shards) as server:
        clips = every_clip(context_of(server.url, f"data.codec={folder.name}", f"data.cache_dir={tmp_path}"))
        assert not any(isinstance(clip, Damage) for clip in clips)
        assert encode(server.url) == 2
    assert "cannot be written" in capsys.readouterr().err


def test_a_second_codec_lies_beside_the_first_and_must_be_chosen(shards):
    with pytest.raises(UserError, match=r"have no codes. Run `tts-ds encode"):
        context_of(shards)
    assert encode(shards, "--codebooks", "2") == encode(shards) == 0
    assert context_of(shards).setup.features["codes"].channels == 3
    assert {clip.features["codes"].shape[1] for clip in every_clip(context_of(shards, "model.codebooks=2"))} == {2}
    with pytest.raises(UserError, match=r"model.codebooks is 4, and the codes have 3"):
        context_of(shards, "model.codebooks=4")
    assert encode(shards, codec="tests.codecs:OtherCodec") == 0
    with pytest.raises(UserError, match=r"codes of several kinds(.|\n)*data.codec=tests.codecs:OtherCodec"):
        context_of(shards)
    assert context_of(shards, "data.codec=tests.codecs:OtherCodec").setup.features["codes"].revision == "2"


def test_sources_of_two_codecs_and_features_of_other_shards_are_refused(shards, coded_shards, tmp_path):
    assert encode(shards, codec="tests.codecs:OtherCodec") == 0
    with pytest.raises(UserError, match="The sources differ in their codes"):
        context_of("", f"data.sources.a.path={shards}", f"data.sources.b.path={coded_shards}")
    index = json.loads((shards / "index.json").read_text())
    (shards / "index.json").write_text(json.dumps(index | {"fingerprint": "other"}))
    with pytest.raises(UserError, match="belongs to other shards"):
        context_of(shards)


def test_one_damaged_clip_is_counted_and_a_lost_shard_stops_it(shards, capsys):
    lost = (shards / "shard-000002.tar").rename(shards / "away")
    with (shards / "shard-000000.tar").open("r+b") as tar:
        tar.seek(2000)
        tar.write(b"damage")
    assert encode(shards) == 2
    assert "Restore that shard" in capsys.readouterr().err
    lost.rename(shards / "shard-000002.tar")
    assert encode(shards, "--json") == 0
    assert json.loads(capsys.readouterr().out)["clips"] == 47
    (damage,) = (clip for clip in every_clip(context_of(shards)) if isinstance(clip, Damage))
    assert "when it was encoded" in damage.reason
    context = context_of(shards)
    (warning,) = context.loader.reader.features.lacking(context.data.sampler.sources)
    assert f"byte 0 of {shards}/shard-000000.tar" in warning
    min(shards.glob("features/*/*.tar")).unlink()
    with pytest.raises(UserError, match=r"shard-000000-.*there is no such file"):
        context_of(shards)


def test_a_clip_that_outgrows_the_backbone_is_named_before_the_run(coded_shards):
    with pytest.raises(UserError, match=r"wavs/\d+.wav takes \d+ positions, and the backbone has 60") as refusal:
        context_of(coded_shards, "model.architecture.max_position_embeddings=60")
    advice = re.search(r"data.max_seconds=[\d.]+", str(refusal.value))[0]
    context_of(coded_shards, "model.architecture.max_position_embeddings=60", advice)


def test_a_codec_that_has_moved_is_known_by_its_weights(shards, tmp_path):
    assert encode(shards, codec=write_mimi(tmp_path / "old")) == 0
    moved = (tmp_path / "old").rename(tmp_path / "new")
    assert context_of(shards, f"data.codec={moved}").setup.features["codes"].extractor == str(moved)
    with pytest.raises(UserError, match="lacks codes of tests"):
        context_of(shards, f"data.codec={TONE_CODEC}")


def test_a_users_features_come_with_the_audio(shards, tone_shards, monkeypatch):
    from tts_ds.models.flow import Flow

    assert encode(shards, codec="tests.codecs:Loudness") == 0
    monkeypatch.setattr(Flow, "inputs", {"waveform", "tokens", "features/loudness"}, raising=False)
    for clip in every_clip(context_of(shards, recipe="flow-tiny")):
        assert clip.features["loudness"].shape == (-(-len(clip.waveform) // 800), 1)
        assert clip.features["loudness"].dtype == np.float32


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--codebooks", "9"], "has 3"),
        (["--codebooks", "0"], "above 0"),
        (["--codec", "os:getcwd"], "not a subclass"),
        (["--codec", "/no/such/folder"], "neither a folder nor a name"),
    ],
)
def test_mistakes_write_nothing(shards, flags, message, capsys):
    assert encode(shards, *flags) == 2
    assert message in capsys.readouterr().err
    assert not (shards / "features").exists()


def test_other_peoples_tars_are_encoded_whatever_arrays_they_hold(tone_shards, tmp_path):
    with tarfile.open(tone_shards / "shard-000000.tar") as tar:
        audio = [tar.extractfile(member).read() for member in tar if member.name.endswith(".flac")]
    clips = [{"flac": each, "txt": b"abc", "npy": np.ones(7), "codes.npy": np.ones((2, 2))} for each in audio]
    assert main(["prepare", str(write_tar(tmp_path / "theirs.tar", clips)), str(tmp_path / "shards")]) == 0
    assert encode(tmp_path / "shards") == 0
    heard, coded = (every_clip(context_of(tmp_path / "shards", recipe=name)) for name in ("flow-tiny", TINY_LM))
    assert [(clip.source, -(-clip.samples // 400)) for clip in heard] == [
        (clip.source, len(clip.features["codes"])) for clip in coded
    ]


CODES = [np.random.default_rng(frames).integers(16, size=(frames, 3)) for frames in range(8, 28)]


@pytest.mark.parametrize("saved", [lambda codes: codes, lambda codes: codes.T, lambda codes: codes.T[None]])
@pytest.mark.parametrize("named_to", ["prepare", "train"])
def test_tars_of_codes_and_no_audio_are_prepared(saved, named_to, tmp_path, capsys):
    described = [json.dumps({"text": "abc", "duration": len(codes) / 20}).encode() for codes in CODES]
    tar = write_tar(
        tmp_path / "codes.tar", [{"npy": saved(c), "json": d} for c, d in zip(CODES, described, strict=True)]
    )
    flags = ["--codec", TONE_CODEC] if named_to == "prepare" else []
    assert main(["prepare", str(tar), str(tmp_path / "shards"), *flags]) == 0
    said = capsys.readouterr()
    assert "as codes" in said.out
    assert "Hz" not in said.out
    assert "train lm-tiny" in said.err
    if named_to == "train":
        with pytest.raises(UserError, match=r"Add data.codec=NAME"):
            context_of(tmp_path / "shards")
    keys = [f"data.codec={TONE_CODEC}"] if named_to == "train" else []
    clips = every_clip(context_of(tmp_path / "shards", *keys))
    assert all(np.array_equal(clip.features["codes"], codes) for clip, codes in zip(clips, CODES, strict=True))
    with pytest.raises(UserError, match="this model needs audio"):
        context_of(tmp_path / "shards", recipe="flow-tiny")
    assert encode(tmp_path / "shards") == 2


@pytest.mark.parametrize(
    ("arrays", "flags", "message"),
    [
        (CODES, [], "no `duration`. Name their codec with --codec"),
        ([codes + 16 for codes in CODES], ["--codec", TONE_CODEC], "are whole numbers from 0 to 15"),
        ([codes / 2 for codes in CODES], ["--codec", TONE_CODEC], "no KEY.npy of whole numbers"),
        ([codes[:3] for codes in CODES], ["--codec", TONE_CODEC], "do not tell the codebooks from the frames"),
        ([np.array([print]) for _ in CODES], ["--codec", TONE_CODEC], "no KEY.npy of whole numbers"),
    ],
)
def test_codes_that_cannot_be_read_for_sure_are_refused(arrays, flags, message, tmp_path, capsys):
    tar = write_tar(tmp_path / "codes.tar", [{"npy": array, "txt": b"a"} for array in arrays])
    assert main(["prepare", str(tar), str(tmp_path / "shards"), *flags]) == 2
    assert message in capsys.readouterr().err


_DAC = {"encoder_hidden_size": 2, "decoder_hidden_size": 16, "n_codebooks": 3, "codebook_size": 8}
_ENCODEC = {"hidden_size": 8, "num_filters": 2, "codebook_size": 8, "target_bandwidths": [0.5, 1.0]}


@pytest.mark.parametrize(
    ("kind", "keys", "rate"), [("mimi", {}, 12.5), ("dac", _DAC, 16_000 / 512), ("encodec", _ENCODEC, 75)]
)
def test_codecs_of_transformers_encode_and_decode_whole_frames(kind, keys, rate, tmp_path):
    folder = write_mimi(tmp_path) if kind == "mimi" else write_codec(tmp_path, kind, **keys)
    codec = load_extractor(str(folder), "--codec")
    assert (codec.frame_rate, codec.channels > 2) == (rate, True)
    clips = [np.random.default_rng(0).normal(0, 0.3, size).astype(np.float32) for size in (9000, 4001)]
    codes = codec.encode_clips(clips, torch.device("cpu"))
    assert [len(own) for own in codes] == [np.ceil(len(clip) * rate / codec.sample_rate) for clip in clips]
    assert len(codec.decode(codes[0][:, :2].clone())) == pytest.approx(len(codes[0]) / rate * codec.sample_rate, abs=16)
