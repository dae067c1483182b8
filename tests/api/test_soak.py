"""What a long run and many loads leave behind."""

import threading

import psutil
import pytest

import bosal
from benchmarks.soak import soak
from tests.support.models import write_model


def test_mixed_work_loses_no_request_and_repeats_its_output(path):
    report = soak(path, seconds=1, requests=300)
    assert min(report[name] for name in ("compared", "cancelled", "dropped", "cached_tokens")) > 0


@pytest.mark.parametrize("closed", [True, False], ids=["closed", "dropped"])
def test_ten_loads_return_their_threads_files_and_memory(closed, tmp_path):
    path = write_model(tmp_path / "model.gguf", layers=24)
    process, earlier = psutil.Process(), set(threading.enumerate())

    def use():
        model = bosal.load(path, threads=2)
        model.chat("Hi", regex="[a-z]{9}")
        if closed:
            model.close()
        del model
        for thread in set(threading.enumerate()) - earlier:
            thread.join(30)
        assert set(threading.enumerate()) <= earlier
        return process.num_fds(), process.memory_info().rss

    files, resident = zip(*(use() for _ in range(10)), strict=True)
    assert files[-1] <= files[0]
    # The allocator settles in the first loads, and keeps a little now and then. A leak would be six models.
    assert min(resident[-3:]) - max(resident[:2]) < 2 * path.stat().st_size
    assert str(path) not in {region.path for region in process.memory_maps()}
