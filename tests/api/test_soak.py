"""What a long run and many loads leave behind."""

import gc
import threading
from pathlib import Path

import psutil
import pytest

import bosal
from benchmarks.soak import soak
from tests.support.models import write_model


def test_mixed_work_loses_no_request_and_repeats_its_output(path):
    report = soak(path, seconds=1, requests=300)
    assert min(report[name] for name in ("compared", "cancelled", "dropped", "cached_tokens")) > 0


def holdings(path):
    process = psutil.Process()
    mapped = [region for region in process.memory_maps() if Path(region.path) == path]
    return threading.active_count(), process.num_threads(), process.num_fds(), len(mapped)


@pytest.mark.parametrize("closed", [True, False], ids=["closed", "dropped"])
def test_ten_loads_return_their_threads_files_and_memory(closed, tmp_path):
    path = write_model(tmp_path / "wide.gguf", vocabulary=20_000)

    def use():
        model = bosal.load(path, threads=2)
        model.chat("Hi", regex="[a-z]{9}")
        if closed:
            model.close()
        del model
        gc.collect()

    use()
    before, resident = holdings(path), psutil.Process().memory_info().rss
    for _ in range(10):
        use()
    assert all(now <= then for now, then in zip(holdings(path), before, strict=True))
    assert before[-1] == 0
    assert psutil.Process().memory_info().rss - resident < 3 * path.stat().st_size
