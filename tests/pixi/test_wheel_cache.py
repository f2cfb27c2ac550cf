"""Installs at the same time, over one folder of unpacked wheels."""

from concurrent.futures import ThreadPoolExecutor, wait

from toolpin.pixi.wheel_cache import reserved


def unpack(cache, digest):
    """Like pixi, this keeps whatever it finds under the wheel's name."""
    with reserved(cache, {"a.whl": digest}):
        (cache / "archive").mkdir(exist_ok=True)
        if not (copy := cache / "archive" / "a").exists():
            copy.write_text(digest)
        return copy.read_text()


def test_installs_that_agree_share_the_folder_and_do_not_wait(tmp_path):
    with ThreadPoolExecutor() as pool, reserved(tmp_path, {"a.whl": "first", "b.whl": "other"}):
        assert pool.submit(unpack, tmp_path, "first").result(timeout=30) == "first"
    assert (tmp_path / "hashes" / "b.whl").exists()


def test_another_file_of_the_same_name_waits_and_is_not_mistaken_for_it(tmp_path):
    unpack(tmp_path, "first")
    with ThreadPoolExecutor() as pool:
        with reserved(tmp_path, {"a.whl": "first"}):
            second = pool.submit(unpack, tmp_path, "second")
            assert not wait([second], timeout=0.3).done
            assert (tmp_path / "archive" / "a").read_text() == "first"
        assert second.result(timeout=30) == "second"
    assert unpack(tmp_path, "first") == "first"
