"""A user's DeepSpeed file: what it says is used, or refused."""

import json

import pytest
import torch
import torch.distributed as dist

from tts_ds.config.load import load_recipe
from tts_ds.distributed.world import World
from tts_ds.errors import UserError
from tts_ds.train.engine.config import DeepSpeedConfig
from tts_ds.train.engine.internals import import_deepspeed
from tts_ds.train.engine.precision import choose_precision
from tts_ds.utils.files import shipped_folder

WORLD = World(0, 1, torch.device("cpu"), "gloo", dist.HashStore())
ADAMW = {"optimizer": {"type": "AdamW", "params": {"lr": 2e-4, "betas": [0.8, 0.9], "eps": "auto", "torch_adam": True}}}


@pytest.fixture
def opened(tmp_path):
    def read(values, *keys, is_resumed=False):
        (tmp_path / "ds.json").write_text(json.dumps(values))
        file = DeepSpeedConfig(str(tmp_path / "ds.json"))
        file.check_keys(WORLD)
        recipe = file.applied_to(load_recipe("flow-tiny", keys), is_resumed, "bf16")
        return recipe.optimizer, choose_precision(recipe.train.precision, WORLD, file.precisions)

    return read


def test_its_optimizer_clipping_and_precision_are_used(opened):
    found, precision = opened(ADAMW | {"gradient_clipping": 0.5, "fp16": {"enabled": True}}, "optimizer.beta1=0.8")
    assert (found.learning_rate, found.beta1, found.beta2, found.epsilon, found.clip_norm) == (
        2e-4,
        0.8,
        0.9,
        1e-8,
        0.5,
    )
    assert precision == "fp16"
    found, precision = opened({"optimizer": {"type": "Muon", "params": {"momentum": 0.9}}, "bf16": {"enabled": False}})
    assert (found.name, found.momentum, precision) == ("muon", 0.9, "fp32")
    assert opened({"bfloat16": {"enabled": True}, "fp16": {"enabled": "auto"}})[1] == "bf16"


@pytest.mark.parametrize("path", sorted(shipped_folder("ds_configs").glob("*.json")), ids=lambda path: path.stem)
def test_copies_of_the_shipped_files_with_common_keys_pass(opened, path):
    common = {"train_batch_size": "auto", "steps_per_print": 2000, "wall_clock_breakdown": False}
    common |= {"fp16": {"enabled": "auto", "loss_scale_window": 500}, "zero_allow_untested_optimizer": True}
    common |= {"activation_checkpointing": {"partition_activations": False}, "flops_profiler": {"enabled": False}}
    assert opened(json.loads(path.read_text()) | common)[0] == load_recipe("flow-tiny").optimizer


@pytest.mark.parametrize(
    ("values", "keys", "message"),
    [
        (ADAMW, ["optimizer.learning_rate=1e-3"], "optimizer.params.lr in .* gives 0.0002, and the run's optimizer.le"),
        ({"gradient_clipping": 2}, ["optimizer.clip_norm=1"], "or add optimizer.clip_norm=2"),
        ({"bf16": {"enabled": True}}, ["train.precision=fp32"], "ask for bf16"),
        ({"bf16": {"enabled": False}}, ["train.precision=bf16"], "ask for fp32"),
        ({"bf16": {"enabled": True}, "fp16": {"enabled": True}}, [], "not both true"),
        ({"optimizer": {"type": "Lamb"}}, [], "Set it to AdamW or Muon"),
        ({"optimizer": {"type": "Adam", "params": {"adam_w_mode": False}}}, [], "cannot use"),
        ({"optimizer": {"params": {"wieght_decay": 1}}}, [], "Did you mean optimizer.params.weight_decay"),
        ({"optimizer": {"params": {"lr": -1}}}, [], "As .* sets it, optimizer.learning_rate is -1"),
        ({"scheduler": {"type": "WarmupLR"}}, [], "set optimizer.schedule"),
        ({"gradient_cliping": 1}, [], "Did you mean gradient_clipping"),
        ({"zero_optimisation": {"stage": 2}}, [], "Did you mean zero_optimization"),
        ({"zero_optimization": {"stag": 2}}, [], "stag is not a key"),
        ({"data_types": {"grad_accum_type": "fp32"}}, [], "Did you mean data_types.grad_accum_dtype"),
        ({"bf16": {"enable": True}}, [], "enable is not a key"),
    ],
)
def test_a_clash_or_a_misspelt_key_is_an_error(opened, values, keys, message):
    with pytest.raises(UserError, match=message):
        opened(values, *keys)


def test_it_never_changes_a_stored_run_by_itself(opened):
    with pytest.raises(UserError, match=r"Remove it from the file to keep 0\.003"):
        opened(ADAMW, is_resumed=True)
    with pytest.raises(UserError, match=r"or add train\.precision=fp16"):
        opened({"fp16": {"enabled": True}}, is_resumed=True)


@pytest.fixture
def file_of(tmp_path):
    def read(values):
        (tmp_path / "ds.json").write_text(json.dumps(values))
        file = DeepSpeedConfig(str(tmp_path / "ds.json"))
        file.check_keys(WORLD)
        return file

    return read


@pytest.mark.parametrize("stage", [2, 3])
def test_every_key_of_zero_is_taken_under_both_its_names(file_of, stage):
    fields = import_deepspeed(WORLD).runtime.zero.config.DeepSpeedZeroConfig.model_fields
    aliased = {name: field for name, field in fields.items() if field.alias}
    assert {"max_live_parameters", "max_reuse_distance", "prefetch_bucket_size"} <= aliased.keys()
    for name, field in aliased.items():
        value = False if field.annotation is bool else 12_345
        for key in (name, field.alias):
            file = file_of({"zero_optimization": {"stage": stage, key: value}})
            completed = file.complete(precision="fp32", clip_norm=1, parameters=10, on_gpu=False)["zero_optimization"]
            assert completed[field.alias] == value and name not in completed


def test_comments_and_a_choice_of_kernel_ask_for_nothing(file_of):
    values = {"_comment": "Ours.", "zero_optimization": {"stage": 2, "// why": "It fits."}}
    assert file_of(values | {"optimizer": {"type": "AdamW", "legacy_fusion": False}}).stage == 2


def test_older_spellings_mean_what_deepspeed_takes_them_for(file_of):
    assert file_of({"zero_optimization": True}).stage == 1
    assert file_of({"zero_optimization": {"stage": 2, "cpu_offload": True}}).offloads_optimizer
    assert not file_of({"zero_optimization": {"stage": 2, "cpu_offload": False}}).offloads_optimizer
    with pytest.raises(UserError, match="two spellings"):
        file_of({"zero_optimization": {"max_live_parameters": 1, "stage3_max_live_parameters": 2}})


@pytest.mark.parametrize("key", ["train_batch_size", "train_micro_batch_size_per_gpu", "gradient_accumulation_steps"])
def test_a_batch_size_is_refused_unless_it_is_a_placeholder(file_of, key):
    for placeholder in ("auto", 1):
        file_of({key: placeholder}).check_first_use()
    with pytest.raises(UserError, match=f"{key} in .* would have no effect"):
        file_of({key: 8}).check_first_use()


def test_the_refusal_of_fp16_names_the_setting_that_asked_for_it(file_of):
    assert file_of({"fp16": {"enabled": True}}).fp16_refusal().startswith("fp16.enabled is true in")
    assert file_of({"fp16": {"enabled": "auto"}}).fp16_refusal().startswith("train.precision is fp16")


def test_a_branch_does_not_log_to_the_account_in_its_parents_file(file_of):
    file = file_of({"wandb": {"enabled": True, "team": "theirs"}})
    file.check_inherited(load_recipe("flow-tiny", [f"train.deepspeed={file.name}"]))
    with pytest.raises(UserError, match="logging to wandb"):
        file.check_inherited(load_recipe("flow-tiny"))
