import os
import shutil

import pytest

from cv_pipeline.data.cache import cached, fingerprint, using_cache
from tests.helpers import started, wait_until, write


def entry(cache_dir, name):
    return cached(cache_dir, "packs", fingerprint([], name), lambda folder: (folder / "file").write_bytes(bytes(1000)))


@pytest.mark.parametrize("damage", [lambda content: bytes(len(content)), lambda content: content[:-7], None])
def test_damaged_entries_are_built_again(tmp_path, quick, run, tiny, damage):
    weights = quick("segmentation").folder / "model.safetensors"
    options = f"data.root={tiny['segmentation']}", f"weights={weights}", f"cache_dir={tmp_path}", "report.inside=false"
    expected = run("evaluate", *options).json("metrics.json")
    for file in (*tmp_path.glob("packs/*/[im]*"), *tmp_path.glob("facts/*/*.json")):
        file.write_bytes(damage(file.read_bytes())) if damage else file.unlink()
    outcome = run("evaluate", *options)
    assert outcome.json("metrics.json") == expected and "is damaged" in outcome.out


def test_touching_or_moving_the_data_adds_no_pack(tmp_path, tiny, run):
    root, cache = shutil.copytree(tiny["segmentation"], tmp_path / "set"), tmp_path / "cache"
    run("inspect", f"data.root={root}", f"cache_dir={cache}")
    packs = set(cache.glob("packs/*/"))
    for file in root.rglob("*.*"):
        file.chmod(0o600)
    run("inspect", f"data.root={root.rename(tmp_path / 'moved')}", f"cache_dir={cache}")
    assert set(cache.glob("packs/*/")) == packs != set()


def test_what_was_used_longest_ago_goes_first_and_nothing_else_is_touched(tmp_path):
    entries, foreign = [entry(tmp_path, name) for name in "abcd"], write(tmp_path / "packs/notes.txt", "x" * 9000)
    for age, one in zip((4, 2, 3, 1), entries, strict=True):
        os.utime(one, (1e9 - age,) * 2)
    with using_cache(tmp_path, 2500):
        entry(tmp_path, "a")
    assert [one.exists() for one in entries] == [True, False, False, True] and foreign.exists()


@pytest.mark.slow
def test_what_another_process_uses_stays_until_it_has_died(tmp_path, small, run):
    cache = f"cache_dir={tmp_path / 'cache'}"
    options = *small["classification"], cache, f"run_dir={tmp_path / 'run'}", "trainer.max_epochs=100000"
    with started("train", *options) as process:
        wait_until((tmp_path / "run/config.yaml").exists, process)
        packs = list(tmp_path.glob("cache/packs/*/"))
        run("inspect", small["detection"][0], cache, "cache_gb=0")
        assert len(packs) == 3 and all(one.exists() for one in packs)
    run("inspect", small["detection"][0], cache, "cache_gb=0")
    assert not any(one.exists() for one in packs) and not list(tmp_path.glob("cache/leases/*.*k"))
