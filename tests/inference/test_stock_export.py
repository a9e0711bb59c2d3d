"""The export for transformers, as servers meet it: on transformers 4, and with no hold on the order of the codes."""

import re
import sys
from pathlib import Path

import pytest
import torch
from torch.testing import assert_close

from tests.codecs import write_backbone
from tests.harness.machines import checked, give_up
from tests.models.test_lm import pretrained
from tts_ds.cli import main
from tts_ds.inference.bundle import write_bundle

# The Makefile installs it there, apart from the transformers that tts_ds runs on.
TRANSFORMERS_4 = Path(sys.prefix) / "transformers-4"
PROMPT = "<|tts_text|><|tts_und|> abc hgf, é!<|tts_speech|><|tts_0_3|><|tts_1_9|><|tts_2_0|>"
BASE = {"rope_type": "default", "rope_theta": 30.0}
LLAMA_3 = {
    "rope_type": "llama3",
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 16,
}
BOTH_KINDS = {"sliding_window": 8, "layer_types": ["sliding_attention", "full_attention"]}
LINEAR = {"rope_type": "linear", "factor": 4.0, "rope_theta": 70.0}
# None has its type's default rotary embedding.
BACKBONES = {
    "qwen3": {"rope_parameters": BASE},
    "llama": {"rope_parameters": BASE | LLAMA_3},
    "gpt_neox": {"rope_parameters": BASE | {"partial_rotary_factor": 0.5}},
    "gemma3_text": {"rope_parameters": {"sliding_attention": BASE, "full_attention": LINEAR}, **BOTH_KINDS},
    # transformers 5 holds its experts in other tensors than it stores.
    "mixtral": {"rope_parameters": BASE, "num_local_experts": 3},
}
READER = """
import sys, torch, transformers
prompt, out, *folders = sys.argv[1:]
found = {"version": transformers.__version__}
for folder in folders:
    ids = transformers.AutoTokenizer.from_pretrained(folder)(prompt, return_tensors="pt").input_ids
    model, report = transformers.AutoModelForCausalLM.from_pretrained(folder, output_loading_info=True)
    assert not any(report.values()), report
    found[folder] = ids, model(ids).logits.detach()
torch.save(found, out)
"""


def exported(folder, kind):
    model, recipe, tokenizer = pretrained(write_backbone(folder / "backbone", kind, **BACKBONES[kind]))
    write_bundle(folder / "bundle", model, recipe, tokenizer)
    assert main(["export", str(folder / "bundle"), str(folder / "stock"), "--format", "transformers"]) == 0
    return model, tokenizer, folder / "stock"


@pytest.mark.slow
@torch.no_grad()
def test_transformers_4_and_5_give_the_logits_of_the_model_itself(tmp_path):
    import transformers

    if not TRANSFORMERS_4.is_dir():
        give_up(f"needs {TRANSFORMERS_4}, which `make test-slow` installs")
    exports = {kind: exported(tmp_path / kind, kind) for kind in BACKBONES}
    folders = [folder for *_, folder in exports.values()]
    checked(sys.executable, "-c", READER, PROMPT, tmp_path / "found", *folders, PYTHONPATH=str(TRANSFORMERS_4))
    found = torch.load(tmp_path / "found")
    assert (found["version"][:5], transformers.__version__[:2]) == ("4.57.", "5.")

    for kind, (model, tokenizer, folder) in exports.items():
        ids = transformers.AutoTokenizer.from_pretrained(folder)(PROMPT, return_tensors="pt").input_ids
        logits = transformers.AutoModelForCausalLM.from_pretrained(folder)(ids).logits
        older_ids, older_logits = found[str(folder)]
        assert torch.equal(older_ids, ids), kind
        assert_close(older_logits, logits, rtol=1e-4, atol=1e-4, msg=kind)
        hidden = model.decoder([tokenizer.encode("abc hgf, é!")], [0], [torch.tensor([[3, 9, 0]])]).hidden
        own = hidden[0] @ model.layout.head.weight.T
        assert_close(logits[0, -1, -len(own) :], own, rtol=1e-4, atol=1e-4, msg=kind)


def test_a_code_out_of_order_spoils_its_own_frame_and_no_other(tmp_path):
    *_, folder = exported(tmp_path, "qwen3")
    program = re.search(r"^def codes_of.*?\n\n\n", (folder / "README.md").read_text(), re.DOTALL | re.MULTILINE)[0]
    names = {"torch": torch, "first": 100, "size": 10, "books": 3}
    exec(program, names)
    frames = {
        "whole": ([101, 112, 123], [1, 2, 3]),
        "a code missing": ([104, 126], [4, 2, 6]),
        "a code too many": ([107, 118, 118, 129], [7, 8, 9]),
        "a token of text, and the end": ([100, 7, 111, 122, 130], [0, 1, 2]),
    }
    ids = [token for tokens, _ in frames.values() for token in tokens]
    assert names["codes_of"](ids).tolist() == [codes for _, codes in frames.values()]
