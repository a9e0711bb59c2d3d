"""Shards on a disk and behind HTTP, whole and damaged."""

import numpy as np
import pytest
from aiohttp import web

from tests.data.conftest import PASS
from tests.support.servers import serving
from tts_ds.data.format.cache import ClipCache
from tts_ds.data.format.index import Index
from tts_ds.distributed.launcher import free_port
from tts_ds.errors import UserError
from tts_ds.utils.rng import key_of


def clips_of(shares):
    clips = [clip for share in shares for micro_batch in share.micro_batches for clip in micro_batch]
    return [(clip.source, clip.text, clip.key, clip.waveform.tobytes()) for clip in clips]


@pytest.mark.parametrize("ranks", [2, 5, 11])
def test_ranks_share_a_pass_without_overlap_and_read_only_their_own_bytes(loader_of, shards, ranks):
    """There are three shards, and fewer clips in an update than the most ranks."""
    index, seen, passes = Index(shards), [], set()
    sizes = dict(zip(index["source_hash"].tolist(), index["size"].tolist(), strict=True))
    with serving(shards) as server:
        for rank in range(ranks):
            loader = loader_of(server.url, rank, ranks)
            server.requests.clear()
            shares = list(loader.batches(PASS))
            fetched = sum(span.stop - span.start for name, span in server.requests if name.endswith(".tar"))
            assert fetched == sum(sizes[key_of(source)] for source, *_ in clips_of(shares))
            seen += clips_of(shares)
            passes.add(tuple(len(share.micro_batches) for share in shares))
    assert len(passes) == 1
    assert sorted(seen) == sorted(clips_of(loader_of(shards).batches(PASS)))
    assert len({source for source, *_ in seen}) == len(seen) == 46


def test_neighbours_share_a_request(loader_of, shards):
    with serving(shards) as server:
        list(loader_of(server.url).batches(PASS))
    assert sum(name.endswith(".tar") for name, _ in server.requests) < 46 / 2


def test_a_resume_with_workers_goes_on_in_the_same_order(loader_of, shards):
    whole = list(loader_of(shards).batches(range(1, 10)))
    assert clips_of(loader_of(shards, workers=3).batches(range(4, 10))) == clips_of(whole[3:])


def cut_short(path):
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])


def flip_a_byte(path):
    content = bytearray(path.read_bytes())
    content[2000] ^= 1
    path.write_bytes(content)


@pytest.mark.parametrize("remote", [False, True])
@pytest.mark.parametrize(
    ("harm", "reason"),
    [(cut_short, "cut short"), (flip_a_byte, "changed"), (lambda path: path.unlink(), "no such file")],
)
def test_damage_is_named_and_costs_only_its_own_clips(loader_of, shards, harm, reason, remote):
    whole = list(loader_of(shards).batches(PASS))
    harm(shards / "shard-000001.tar")
    with serving(shards) as server:
        shares = list(loader_of(server.url if remote else shards).batches(PASS))
    damaged = [damage for share in shares for damage in share.damaged]
    assert all(damage.shard.endswith("shard-000001.tar") and reason in damage.reason for damage in damaged)
    assert 0 < len(damaged) <= (1 if harm is flip_a_byte else 16)
    assert set(clips_of(shares)) < set(clips_of(whole))
    assert len(clips_of(shares)) + len(damaged) == 46
    assert [len(share.micro_batches) for share in shares] == [len(share.micro_batches) for share in whole]


def test_a_folder_that_vanishes_is_an_outage_and_not_damage(loader_of, shards, tmp_path):
    loader = loader_of(shards)
    loader.batch(1)
    shards.rename(tmp_path / "unmounted")
    share = loader.batch(2)
    assert "index.json has gone too" in share.outage
    assert not share.damaged


def test_errors_of_a_server_are_tried_again_for_a_bounded_time(loader_of, shards):
    with serving(shards) as server:
        patient, hasty = loader_of(server.url, retry_seconds=30), loader_of(server.url, retry_seconds=0.3)
        wanted, failures = clips_of([hasty.batch(1)]), [web.Response(status=code) for code in (503, 403, 500)]
        server.answer = lambda name: failures.pop() if failures else None
        assert clips_of([patient.batch(1)]) == wanted
        server.answer = lambda name: web.Response(status=503)
        assert "503" in hasty.batch(1).outage


def test_a_server_that_ignores_ranges_is_refused(loader_of, shards):
    with serving(shards) as server:
        server.answer = lambda name: web.Response(body=path.read_bytes()) if (path := shards / name).exists() else None
        with pytest.raises(UserError, match="ignores byte ranges"):
            loader_of(server.url).batch(1)


@pytest.mark.parametrize(
    ("url", "message"),
    [
        ("http://127.0.0.1:PORT/x", "Check the address"),
        ("pipe://cat x", "not a kind of storage"),
        ("http://me:secret@127.0.0.1/x", "^A URL of shards holds a password(?!.*secret)"),
        ("pipe:cat x", "does not exist"),
    ],
)
def test_a_wrong_address_is_explained(loader_of, url, message):
    with pytest.raises(UserError, match=message):
        loader_of(url.replace("PORT", str(free_port())))


@pytest.mark.parametrize(("size", "fewest", "most"), [(2_000_000, 0, 0), (300_000, 10, 35)])
def test_the_cache_spares_requests_and_keeps_to_its_size(loader_of, shards, tmp_path, size, fewest, most):
    with serving(shards) as server:
        first = clips_of(loader_of(server.url, cache_gigabytes=size / 1e9, neighbours=1).batches(PASS))
        server.requests.clear()
        assert clips_of(loader_of(server.url, cache_gigabytes=size / 1e9, neighbours=1).batches(PASS)) == first
    assert fewest <= sum(name.endswith(".tar") for name, _ in server.requests) <= most
    assert sum(path.stat().st_size for path in (tmp_path / "cache").glob("clips*")) <= size


def test_a_full_cache_makes_room_by_dropping_other_corpora(tmp_path):
    span = np.arange(5000).tobytes()
    for corpus in ("old", "new"):
        cache = ClipCache(tmp_path, 400_000, [corpus])
        for row in range(20):
            cache.put(corpus, row, span)
    assert [cache.get("old", 0), cache.get("new", 0), cache.get("new", 19)] == [None, span, None]


def test_a_ruined_cache_costs_a_warning(loader_of, shards, tmp_path, capsys):
    (tmp_path / "cache").mkdir()
    (tmp_path / "cache/clips-v1.sqlite").write_bytes(b"not a database" * 99)
    assert len(clips_of(loader_of(shards, cache_gigabytes=1).batches(PASS))) == 46
    assert capsys.readouterr().err.count("goes on without it") == 1
