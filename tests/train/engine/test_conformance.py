"""Every family through the real trainer and against plain PyTorch. flow has test_layouts.py, and distill its own."""

import functools
import math

import pytest
import torch

from tests.evaluation.models import write_wavlm
from tests.harness.plain_loop import TOLERANCE, assert_same_as_plain, plain_run
from tests.harness.ranks import ROOT, gpu_backend, gpu_ranks, matrix, train_all
from tests.models.tiny import SPEAKING
from tts_ds.cli import main
from tts_ds.config.load import load_recipe
from tts_ds.contract import SpeakOptions
from tts_ds.inference.loading import open_model
from tts_ds.inference.synthesizer import Synthesizer
from tts_ds.inference.vocoders import load_vocoder
from tts_ds.runs.checkpoint import Checkpoint, persistent_buffers
from tts_ds.runs.jsonl import read_lines

STAGES = (0, 1, 2, 3)
ONE_CLIP = "train.micro_batch_seconds=0.1"
# Those that `make test` runs on two ranks.
QUICK_STAGES = (3,)
# The other runs of `rest` reach stages 0 to 2 as well.
ON_TWO_RANKS = matrix(STAGES, QUICK_STAGES)
IN_BF16 = matrix((1, 3), [1])
ON_GPUS = [("fp32", 3), ("fp16", 1), *(("bf16", stage) for stage in STAGES)]

# Each has its tiny-NAME.yaml.
VOCODERS = ["vocoder", "vocoder-gan"]
NAMES = [*(family for family in SPEAKING if family != "flow"), "lm-depth", *VOCODERS]

pytestmark = pytest.mark.parametrize("family", NAMES)


@pytest.fixture(scope="module")
def words(tone_shards, coded_shards, tmp_path_factory):
    own = {"styletts2": [f"model.speech_model={write_wavlm(tmp_path_factory.mktemp('wavlm'))}"]}

    def words_for(family, stage=2, *more):
        recipe = str(ROOT / "tests" / f"tiny-{family}.yaml")
        shards = coded_shards if family.startswith("lm") else tone_shards
        return [recipe, f"data.path={shards}", f"train.deepspeed=zero{stage}", *own.get(family, []), *more]

    return words_for


@pytest.fixture(scope="module")
def plain(words):
    return functools.cache(lambda family: plain_run(load_recipe(words(family)[0], words(family)[1:])))


def for_each_family(ranks, runs_of, folder):
    runs = {f"{family}-{name}": run for family in NAMES for name, run in runs_of(family).items()}
    return train_all(ranks, runs, folder)


@pytest.fixture(scope="module")
def quick(words, tmp_path_factory):
    def runs_of(family):
        return {stage: words(family, stage, ONE_CLIP) for stage in QUICK_STAGES}

    return for_each_family(2, runs_of, tmp_path_factory.mktemp("conformance"))


@pytest.fixture(scope="module")
def rest(words, plain, tmp_path_factory):
    folder = tmp_path_factory.mktemp("conformance")

    def moved(family, stage, *more):
        return words(family, stage, f"run.dir={folder}/{family}-moved", *more)

    def on_one(family):
        source = [f"finetune.source={folder}/{family}-alone", *words(family)[1:]]
        tuned = [str(ROOT / "tests" / "tiny-common.yaml"), *source, "train.precision=bf16"]
        return {"alone": words(family, 0), "tuned": tuned, "left": moved(family, 3, "train.stop_at=1")}

    def on_three(family):
        # For a family with phases, this ends where one does.
        return {
            "three": words(family, 2),
            "passed": moved(family, 1, f"train.stop_at={len(plain(family).losses) // 2}"),
        }

    def on_two(family):
        watched = ["monitor.enabled=true", "eval.every=2"]
        return {
            **{stage: words(family, stage, ONE_CLIP) for stage in ON_TWO_RANKS if stage not in QUICK_STAGES},
            **{f"bf16-{stage}": words(family, stage, "train.precision=bf16", ONE_CLIP) for stage in IN_BF16},
            "arrived": moved(family, 2, ONE_CLIP),
            "watched": words(family, 3, *watched),
        }

    return (
        for_each_family(1, on_one, folder) | for_each_family(3, on_three, folder) | for_each_family(2, on_two, folder)
    )


def assert_conforms(outcome, plain):
    assert_same_as_plain(outcome, plain)
    assert "no gradient" not in outcome.log
    saved = persistent_buffers(open_model(outcome.folder.path).model())
    torch.testing.assert_close(saved, plain.buffers, rtol=10 * TOLERANCE, atol=TOLERANCE)


@pytest.mark.parametrize(
    "stage", [pytest.param(n, marks=[] if n in QUICK_STAGES else [pytest.mark.slow]) for n in ON_TWO_RANKS]
)
def test_two_ranks_with_micro_batches_of_one_clip_equal_plain_pytorch(request, plain, family, stage):
    outcome = request.getfixturevalue("quick" if stage in QUICK_STAGES else "rest")[f"{family}-{stage}"]
    assert_conforms(outcome, plain(family))
    assert all(line["micro_batches"] >= line["clips"] / 2 for line in outcome.metrics)
    assert max(line["micro_batches"] for line in outcome.metrics) > 1
    assert {(line["ranks"], line["zero_stage"]) for line in outcome.metrics} == {(2, stage)}


def test_it_is_exported_and_speaks(quick, family, tmp_path, capsys):
    run, bundle = quick[f"{family}-3"].folder.path, tmp_path / "bundle"
    assert main(["export", str(run), str(bundle)]) == 0
    if family in VOCODERS:
        mel, settings = torch.randn(9, 13), open_model(bundle).setup.mel
        of_run, of_bundle = (load_vocoder(source, settings)(mel) for source in (run, bundle))
        assert torch.equal(of_run, of_bundle) and len(of_run) == 9 * settings.hop_length and of_run.std() > 0
        return
    # A barely trained model that speaks until it ends may never end, which `synth` refuses.
    status = main(["synth", str(bundle), "--text", "abc", "--out", str(tmp_path / "a.wav")])
    assert status == (2 if "was cut short" in capsys.readouterr().err else 0)
    assert status == 0 or family in ("gpt", "lm", "lm-depth")
    (of_run,), (of_bundle,) = (
        Synthesizer.load(source).waveforms([["abc"]], None, "", 0, SpeakOptions()) for source in (run, bundle)
    )
    assert of_run.tobytes() == of_bundle.tobytes()
    assert len(set(of_run.tolist())) > 2


def test_a_checkpoint_that_cannot_speak_yet_is_warned_of_and_a_needless_vocoder_refused(
    quick, family, tmp_path, capsys
):
    run = quick[f"{family}-3"].folder
    assert main(["export", str(run.checkpoint(1)), str(tmp_path / "early")]) == 0
    assert ("before the model learns to speak" in capsys.readouterr().err) == (family in ("gpt", "styletts2"))
    if family in ("gpt", "styletts2"):
        assert main(["synth", str(tmp_path / "early"), "--text", "abc", "--out", f"{tmp_path}/a.wav"]) == 2
        assert "before the model learns to speak" in capsys.readouterr().err
    main(["synth", str(run.path), "--text", "abc", "--vocoder", "griffin-lim", "--out", f"{tmp_path}/a.wav"])
    log = capsys.readouterr().err
    assert ("Leave out the vocoder" in log) == (family in ("vits", "styletts2", "lm", "lm-depth"))
    assert "learns to speak" not in log


@pytest.mark.slow
@pytest.mark.parametrize(("name", "ranks"), [("alone", 1), ("three", 3)])
def test_other_numbers_of_ranks_equal_plain_pytorch(rest, plain, family, name, ranks):
    assert_conforms(rest[f"{family}-{name}"], plain(family))
    assert {line["ranks"] for line in rest[f"{family}-{name}"].metrics} == {ranks}


@pytest.mark.slow
def test_it_resumes_on_other_layouts_within_and_between_phases(rest, plain, family):
    outcome = rest[f"{family}-arrived"]
    assert_conforms(outcome, plain(family))
    assert list(dict.fromkeys(line["ranks"] for line in outcome.metrics)) == [1, 3, 2]


@pytest.mark.slow
@pytest.mark.parametrize("stage", IN_BF16)
def test_bf16_follows_fp32(rest, plain, family, stage):
    metrics = rest[f"{family}-bf16-{stage}"].metrics
    assert [line["loss"] for line in metrics] == pytest.approx(plain(family).losses, rel=0.05)
    assert not any(line.get("skipped") for line in metrics)


@pytest.mark.slow
def test_probes_and_evaluations_of_a_few_clips_neither_hang_nor_change_the_run(rest, plain, family):
    outcome = rest[f"{family}-watched"]
    assert_conforms(outcome, plain(family))
    assert "failed" not in outcome.log
    assert math.isfinite(outcome.metrics[-1]["eval/mcd"])
    assert not {line["phase"] for line in outcome.metrics if "eval/mcd" in line} & {"vae", "acoustic", "adversarial"}
    assert family in VOCODERS or list(read_lines(outcome.folder.monitor))[-1]["reading"]["text_has_effect"]
    assert outcome.folder.best.is_dir()


@pytest.mark.slow
def test_fine_tuning_on_one_device_in_bf16_goes_on_from_the_sources_last_phase(rest, family):
    source, tuned = rest[f"{family}-alone"], rest[f"{family}-tuned"]
    assert not any(line.get("skipped") for line in tuned.metrics)
    assert {line["phase"] for line in tuned.metrics} == {source.metrics[-1]["phase"]}
    before, after = Checkpoint.find(source.folder.path), Checkpoint(tuned.folder.checkpoint(1))
    steps = [(after.read("weights", name) - before.read("ema", name)).abs().max() for name in after.state["parameters"]]
    assert 0 < max(steps) < 1e-3


@pytest.mark.gpu
def test_every_stage_on_gpus_follows_plain_pytorch(words, plain, family, tmp_path):
    runs = {
        f"{precision}-{stage}": words(family, stage, f"train.precision={precision}", ONE_CLIP)
        for precision, stage in ON_GPUS
    }
    runs["bf16-1"].append("monitor.enabled=true")
    wanted = plain(family)
    norm = float(torch.nn.utils.get_total_norm(next(iter(wanted.gradients[0].values())).values()))
    for name, outcome in train_all(gpu_ranks(), runs, tmp_path, gpu=True).items():
        assert f"over {gpu_backend()}" in outcome.log
        assert "failed" not in outcome.log, name
        # fp16 skips updates while it looks for its scale.
        compared = 1 if name.startswith("fp16") else len(wanted.losses)
        losses = [line["loss"] for line in outcome.metrics[:compared]]
        assert losses == pytest.approx(wanted.losses[:compared], rel=0.05), name
        if not name.startswith("fp16"):
            assert outcome.metrics[0]["grad_norm"] == pytest.approx(norm, rel=0.2), name
