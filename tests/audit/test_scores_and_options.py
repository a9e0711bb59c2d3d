import math

import pytest

from tts_ds.audit.options import Options
from tts_ds.audit.scoring import relative_loss
from tts_ds.audit.steps import audit
from tts_ds.errors import UserError


@pytest.mark.parametrize(
    ("options", "message"),
    [({}, "holds no checkpoint"), ({"above": math.nan}, "--above"), ({"worst_percent": 101}, "--worst-percent")],
)
def test_mistakes_are_explained_and_write_nothing(tmp_path, options, message):
    with pytest.raises(UserError, match=message):
        audit(Options(tmp_path, **options))
    assert not list(tmp_path.iterdir())


def test_a_lower_loss_scores_lower_whatever_its_sign_and_a_broken_one_scores_worst():
    assert [relative_loss(own, [1, 3]) for own in (1, 2, 4)] == [0.5, 1, 1.5]
    assert [relative_loss(own, [-2]) for own in (-4, -2, -1)] == [0.5, 1, 1.5]
    assert relative_loss(math.nan, [1]) == relative_loss(1, [math.inf, -math.inf]) == 2
