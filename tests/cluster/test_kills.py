import pytest

from tests.harness.kills import check_kills


@pytest.mark.slow
def test_five_kills_lose_nothing(tone_shards, tmp_path):
    assert all(check_kills(tone_shards, tmp_path, kills=5))
