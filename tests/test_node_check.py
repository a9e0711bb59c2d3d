from tts_ds.distributed.node_check import RankHealth, faults
from tts_ds.distributed.roll_call import Answer, unfit_nodes

SOUND = RankHealth(True, True, {"host": 0.9, "GPU": 0.98})


def test_a_rank_fails_by_its_arithmetic_or_by_memory_that_others_have_free():
    held = SOUND._replace(free={"host": 0.9, "GPU": 0.6})
    found = dict(faults([SOUND, held, SOUND._replace(computes=False), SOUND._replace(sums=False)]))
    assert list(found) == [1, 2, 3] and "60% of its GPU memory is free, and 98% elsewhere" in found[1]
    assert not list(faults([held, held]))


def test_a_node_without_a_working_gpu_is_to_blame_unless_all_are():
    sound, broken = Answer(node="a", gpu="1"), Answer(node="b", failure="no CUDA", is_unfit=True)
    assert unfit_nodes([sound, broken]) == unfit_nodes([sound, Answer(node="b")]) == {"b"}
    assert not unfit_nodes([broken]) and not unfit_nodes([sound, Answer(node="b", failure="a misspelt key")])
