"""No kernel touches memory outside its buffers."""

import signal
import subprocess
import sys

import pytest

from bosal.jit.targets import available_targets

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="the guards are set with mprotect")

FASTEST, *OTHERS = available_targets()


@pytest.mark.parametrize("target", [FASTEST, *(pytest.param(name, marks=pytest.mark.external) for name in OTHERS)])
def test_kernels_stay_between_guard_pages_at_awkward_sizes(tmp_path, target):
    command = [sys.executable, "-X", "faulthandler", "-m", "tests.support.guards", tmp_path, target]
    assert int(subprocess.check_output(command)) > 5000


@pytest.mark.parametrize(("count", "statuses"), [(48, [0]), (49, [-signal.SIGSEGV, -getattr(signal, "SIGBUS", 0)])])
def test_one_element_too_many_meets_a_guard(count, statuses):
    script = f"""
import resource, numpy as np
from tests.jit.test_language import apply
from tests.support.guards import Guards
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
apply.compile("exp").bind(values=Guards().copy(np.ones(48, np.float32)), count={count})()
"""
    assert subprocess.run([sys.executable, "-c", script]).returncode in statuses
