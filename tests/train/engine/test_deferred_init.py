"""Models that are built in shares have the initial weights of whole ones."""

import copy
from functools import partial

import pytest
import torch
from torch import nn
from torch.multiprocessing.reductions import StorageWeakRef
from torch.nn.modules.module import register_module_parameter_registration_hook

from tts_ds.audio.mel import MelSettings
from tts_ds.config.load import load_recipe
from tts_ds.contract import ModelSetup
from tts_ds.models import build_model
from tts_ds.train.engine.deferred_init import build_deferred, initial_embedding_table


def seeded(construct):
    def build():
        torch.manual_seed(3)
        model = nn.Sequential(construct(), nn.Linear(3, 3))
        model.register_buffer("drawn_last", torch.rand(2))
        return model

    return build


def flow(*keys):
    recipe = load_recipe("flow-tiny", keys)
    return partial(build_model, recipe.model, ModelSetup(12, MelSettings.of(recipe.audio, 8000)), 5)


def changed(change, layer=lambda: nn.Linear(5, 7)):
    def construct():
        with torch.no_grad():
            change(made := layer())
        return made

    return seeded(construct)


def tied():
    pair = nn.Sequential(nn.Embedding(7, 5), nn.Linear(5, 7))
    pair[1].weight = pair[0].weight
    nn.init.normal_(pair[1].weight)
    return pair


def filled_through_its_source():
    source = torch.zeros(4, 4)
    holder = nn.ParameterList([nn.Parameter(source)])
    source.normal_()
    return holder


IN_SHARES = {
    "dit": flow(),
    "unett": flow("model.backbone=unett", "model.alignment=filler"),
    "scaled": changed(lambda layer: layer.weight.data.mul_(0.1).add_(1)),
    "copied into": changed(lambda layer: layer.weight.copy_(torch.randn(7, 5))),
    "replaced": changed(lambda layer: setattr(layer.weight, "data", torch.randn(7, 5))),
    "drawn before": seeded(lambda: nn.ParameterList([nn.Parameter(torch.randn(5, 3).T)])),
    "tied": seeded(tied),
}
WHOLE = {
    "weight norm": seeded(lambda: nn.utils.parametrizations.weight_norm(nn.Conv1d(3, 5, 3))),
    "orthogonal": changed(lambda layer: nn.init.orthogonal_(layer.weight)),
    "padding row": seeded(lambda: nn.Embedding(7, 5, padding_idx=0)),
    "cloned": seeded(lambda: copy.deepcopy(nn.Linear(5, 7))),
    "source": seeded(filled_through_its_source),
}


@pytest.mark.parametrize("name", IN_SHARES | WHOLE)
def test_the_shares_of_three_ranks_make_the_whole_model(name):
    build = (IN_SHARES | WHOLE)[name]
    whole = build()
    shares = [
        build_deferred(build, lambda n, rank=rank: slice(n * rank // 3, n * (rank + 1) // 3)) for rank in range(3)
    ]
    assert {share.was_never_whole for share in shares} == {name in IN_SHARES}
    for key, parameter in whole.named_parameters():
        assert torch.equal(torch.cat([share.kept[key] for share in shares]), parameter.flatten()), key
    for key, buffer in whole.named_buffers():
        assert torch.equal(shares[1].model.get_buffer(key), buffer)
        assert torch.equal(build_deferred(build).model.get_buffer(key), buffer)


def test_no_matrix_is_drawn_where_none_is_kept():
    def state_after(build):
        torch.manual_seed(3)
        build()
        return torch.get_rng_state()

    deferred = state_after(lambda: build_deferred(lambda: nn.Linear(50, 70, bias=False)))
    assert torch.equal(deferred, state_after(lambda: None))


def test_the_text_table_can_be_had_alone():
    assert torch.equal(initial_embedding_table(flow()), flow()().text_embedding().weight)


def test_one_matrix_at_a_time_is_in_memory():
    storages, alive = [], []

    def watch(module, name, parameter):
        if parameter.ndim > 1:
            storages.append(StorageWeakRef(parameter.untyped_storage()))
            alive.append(sum(not storage.expired() for storage in storages))

    with register_module_parameter_registration_hook(watch):
        deferred = build_deferred(flow())
    assert len(alive) > 20
    assert max(alive) == 1
    assert len({parameter.untyped_storage().data_ptr() for parameter in deferred.model.parameters()}) == 1
