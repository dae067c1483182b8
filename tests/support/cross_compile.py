"""A pytest plugin under which tests compile their kernels for NEON into the cache, and run none of them.

The tests then fail, but the same tests under an emulator need not run LLVM, which is slow there.
"""

import ctypes

from bosal.jit import compiler, kernel, targets
from bosal.jit.targets.arm import Neon, NeonDot
from bosal.jit.targets.portable import Target
from tests.support import objects

NEON = {target.name: target for target in (NeonDot(), Neon())}
NOTHING = ctypes.CFUNCTYPE(ctypes.c_int64)(lambda: 0)

Target.architecture = "aarch64"
objects.load_as_on = lambda triple, patch: None
targets.available_targets = lambda: NEON
targets.default_target = kernel.default_target = lambda: NEON["neon-dotprod"]
compiler.link = lambda code: (ctypes.cast(NOTHING, ctypes.c_void_p).value, None)
