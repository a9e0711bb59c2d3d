"""Nothing that is written for sharing holds a path, a secret, or, unasked, a recording or a transcript."""

import dataclasses
import json
import typing
from types import SimpleNamespace

import pytest

from tests.harness.ranks import ROOT
from tests.models.tiny import tiny_model
from tests.support.runs import GAP, READING, add_probe, add_sample, make_run
from tests.train.callbacks.test_wandb import logs_of, records, silent_server, values  # noqa: F401
from tts_ds import config
from tts_ds.config.load import load_recipe
from tts_ds.config.schema import Recipe, TensorBoardConfig
from tts_ds.distributed.world import World
from tts_ds.inference.bundle import write_bundle
from tts_ds.inference.loading import open_model
from tts_ds.inference.redact import recipe_keys
from tts_ds.monitor.causes import CAUSES
from tts_ds.monitor.results import Group, Probe, Verdict
from tts_ds.report.page import write_report
from tts_ds.runs.redact import PRIVATE, shown_keys
from tts_ds.train.callbacks import UpdateResult
from tts_ds.train.callbacks.tensorboard_logger import TensorBoardLogger
from tts_ds.train.callbacks.wandb_logger import WandbLogger

SECRET, FOLDER, TRANSCRIPT = "made-up-token-123", "private-client", "words of a private letter"
# W&B is told these, as they say where its run goes. Whatever else holds them is searched.
ADDRESSES = ("wandb.project", "wandb.entity", "wandb.name")
# A model cannot be trained or loaded unless these name a real voice, a real class and sounds of its corpus.
CHECKED_BY_USE = ("text.phonemes", "text.normalizer", "text.tags")


def text_keys(section=Recipe, prefix=""):
    """Yield every key of the schema that takes free text."""
    for name, kind in typing.get_type_hints(section).items():
        if dataclasses.is_dataclass(kind) and name != "given":
            yield from text_keys(kind, f"{prefix}{name}.")
        elif kind in (str, str | None, tuple[str, ...]):
            yield prefix + name


def planted_recipe(value):
    keys = [*text_keys(), "data.sources.books.path", "callbacks.notify.token", "callbacks.notify.class"]
    keys = [key for key in keys if key not in (*ADDRESSES, *CHECKED_BY_USE)]
    assert {"data.path", "eval.asr", "finetune.freeze", "train.deepspeed"} <= set(keys)
    return load_recipe("flow-tiny", [*(f"{key}={value}" for key in keys), "wandb.project=p", "wandb.mode=offline"])


@pytest.mark.parametrize("value", [SECRET, f"/home/{FOLDER}/a", f"{FOLDER}/a", f"s3://me:{SECRET}@bucket/a"])
def test_no_key_shows_its_free_text(value):
    keys = config.flatten(planted_recipe(value).to_dict()) | dict.fromkeys([*ADDRESSES, *CHECKED_BY_USE], value)
    shown = shown_keys(keys | {"model.backbone": value})
    assert value not in json.dumps(shown)
    assert (shown["model.family"], shown["optimizer.name"], shown["train.updates"]) == (
        "flow",
        "adamw",
        keys["train.updates"],
    )


def test_shipped_recipes_are_shown_whole_and_the_text_of_another_family_is_not():
    keys = config.flatten(load_recipe("flow-base", ["text.phonemes=en-us", "data.languages=en-US,de"]).to_dict())
    assert shown_keys(keys) == keys
    assert shown_keys({"model.family": "mine:Own", "model.note": "hunter"})["model.note"] == PRIVATE


def test_a_bundle_keeps_only_the_harmless_text_keys_of_a_users_own_family():
    private = dict.fromkeys(["secret_key", "private_key", "passwd", "hfToken"], SECRET)
    private |= dict.fromkeys(["github_token", "openai_key"], "made_up_0123456789abcdef")
    private |= {"teacher": f"{FOLDER}/teacher.pt", "cache": f"$HOME/{FOLDER}", "table": f"C:\\{FOLDER}"}
    harmless = {"pad_token": "<|endoftext|>", "feature_key": "wav2vec2_layer12", "encoder": "openai/whisper-tiny.en"}
    settings = dataclasses.make_dataclass("Config", [*private, *harmless])(**private, **harmless)
    kept = recipe_keys(load_recipe("flow-tiny"), SimpleNamespace(config=settings))
    assert kept["model"] == {"family": "flow", **harmless}


def test_nothing_that_is_written_for_sharing_holds_a_secret_or_a_path(tmp_path):
    recipe = planted_recipe(f"/home/{FOLDER}/{SECRET}")
    run, other = (make_run(tmp_path / FOLDER / name, done=2) for name in ("run", "other"))
    run.description.write_text(json.dumps({"version": 2, "recipe": recipe.to_dict()}))
    summary = CAUSES["source_mismatch"].format(groups="folder unreleased")
    evidence = (f"See {recipe.data.path}/a.wav.", "On 9 clips of folder unreleased, the gap is 0.")
    verdict = Verdict("not_learning", "source_mismatch", summary, f"Open {run.path}.", evidence, since=2)
    groups = {"folder unreleased": Group(0.5, GAP, GAP)}
    add_probe(run, 2, verdict, groups=groups)
    add_sample(run, 2, TRANSCRIPT, f"/corpora/{FOLDER}/a.wav")
    run.checkpoint(1).mkdir(parents=True)
    with run.metrics.open("a") as metrics:
        metrics.write(json.dumps({"update": 3, "diverged_since": 2, "last_good_update": 1}) + "\n")

    pages = [write_report(run), write_report(run, others=[other])]
    tokenizer = open_model(ROOT / "tests/inference/format-1/bundle").tokenizer
    model = tiny_model("flow-tiny", vocabulary_size=tokenizer.size)
    write_bundle(tmp_path / "bundle", model, recipe, tokenizer, 2, dataclasses.asdict(verdict))
    probe = Probe(2, verdict, dataclasses.replace(READING, groups=groups))
    for logger in (WandbLogger(recipe.wandb), TensorBoardLogger(TensorBoardConfig(enabled=True))):
        logger.trainer = SimpleNamespace(run=run, update=0, world=World(0, 1, None, "gloo", None))
        logger.on_phase_start()
        logger.trainer.update = 2
        logger.log(UpdateResult(None, {"update": 2}, {}, probe, None))
        logger.close()

    (log,) = logs_of(run)
    sent = [log, *log.parent.glob("files/**/*"), *run.tensorboard.iterdir(), *(tmp_path / "bundle").iterdir()]
    for path in [*pages, *filter(lambda each: each.is_file(), sent)]:
        # A report is the run's own page, and plays a few of its clips.
        words = [SECRET, FOLDER] if path in pages else [SECRET, FOLDER, TRANSCRIPT, "unreleased", "-real"]
        assert [word for word in words if word.encode() in path.read_bytes()] == [], path
    assert "RUN/checkpoints/update-00000001" in pages[0].read_text() and ".../a.wav" in pages[0].read_text()
    assert values(records(log, "run")[0].config.update)["data"]["path"] == PRIVATE
    assert len(records(log, "alert")) == 1 and len(list(log.parent.glob("files/media/*/samples/*"))) == 3
    assert b"samples/0-mel" in next(run.tensorboard.iterdir()).read_bytes()
