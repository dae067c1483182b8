"""The part of the C library that the runtime calls. The numbers are Linux's, the same on x86-64 and AArch64."""

from typing import Annotated

import numpy as np

from bosal.backends.cpu.memory import HUGE_PAGE
from bosal.jit.control import when
from bosal.jit.kernel import Int
from bosal.jit.linking import CFunction, CInt, Size, Text
from bosal.jit.maths import ceil_div
from bosal.jit.memory import Pointer, local_array
from bosal.jit.types import I32, U8
from bosal.jit.values import Index, Value, select

LINE = 64
READ, WRITE, PRIVATE, ANONYMOUS = 1, 2, 2, 0x20
NON_BLOCKING, CLOSE_ON_EXEC = 0o4000, 0o2000000
FROM_END, INTERRUPTED, ONLINE_PROCESSORS, HARDWARE_CAPABILITIES = 2, 4, 84, 16
SEMAPHORE_BYTES = 32
_ADVISE_HUGE_PAGES = 14
_WORKING_FOLDER, _ASK_TYPE, _TYPE_BITS, _REGULAR = -100, 1, 0o170000, 0o100000
_STATX = np.dtype({"names": ["mode"], "formats": ["u2"], "offsets": [28], "itemsize": 256})

calloc = CFunction("calloc", Text, Size, Size)
free = CFunction("free", None, Text)
strlen = CFunction("strlen", Size, Text)
strerror = CFunction("strerror", Text, CInt)

open = CFunction("open", CInt, Text, CInt, ...)
mkostemp = CFunction("mkostemp", CInt, Text, CInt)
read = CFunction("read", Int, CInt, Text, Size)
write = CFunction("write", Int, CInt, Text, Size)
lseek = CFunction("lseek", Int, CInt, Int, CInt)
fsync = CFunction("fsync", CInt, CInt)
close = CFunction("close", CInt, CInt)
rename = CFunction("rename", CInt, Text, Text)
unlink = CFunction("unlink", CInt, Text)
realpath = CFunction("realpath", Text, Text, Text)
fopen = CFunction("fopen", Text, Text, Text)
fscanf = CFunction("fscanf", CInt, Text, Text, ...)
fclose = CFunction("fclose", CInt, Text)

pthread_create = CFunction("pthread_create", CInt, Text, Text, Text, Text)
pthread_join = CFunction("pthread_join", CInt, Int, Text)
sem_init = CFunction("sem_init", CInt, Text, CInt, CInt)
sem_wait = CFunction("sem_wait", CInt, Text)
sem_post = CFunction("sem_post", CInt, Text)
sem_destroy = CFunction("sem_destroy", CInt, Text)
sched_yield = CFunction("sched_yield", CInt)
usleep = CFunction("usleep", CInt, CInt)
sched_getaffinity = CFunction("sched_getaffinity", CInt, CInt, Size, Text)
sysconf = CFunction("sysconf", Int, CInt)
getauxval = CFunction("getauxval", Int, Int)

_errno = CFunction("__errno_location", Annotated[Pointer, I32])
_statx = CFunction("statx", CInt, CInt, Text, CInt, CInt, Text)
_mmap = CFunction("mmap", Text, Text, Size, CInt, CInt, CInt, Int)
_munmap = CFunction("munmap", CInt, Text, Size)
_madvise = CFunction("madvise", CInt, Text, Size, CInt)


def errno() -> Value:
    number: Value = _errno()[0]
    return number


def is_irregular(path: Pointer) -> Value:
    """Whether something other than a regular file is there. Unlike `stat`, `statx` has one layout everywhere."""
    status = local_array(_STATX, 1)
    status["mode"] = _REGULAR  # which a failure leaves
    _statx(_WORKING_FOLDER, path, 0, _ASK_TYPE, status)
    return (status["mode"] & _TYPE_BITS).differs(_REGULAR)


def _whole(size: Value) -> Value:
    """Linux starts a mapping of whole huge pages at the start of one."""
    return ceil_div(size, HUGE_PAGE) * HUGE_PAGE


def map_memory(size: Value, protection: int, flags: int, descriptor: Index) -> Pointer:
    """Null if it fails. Huge pages spare address translations, which decoding waits for."""
    memory = _mmap(None, _whole(size), protection, flags, descriptor, 0)
    mapped = memory.address.differs(-1)
    with when(mapped):
        _madvise(memory, _whole(size), _ADVISE_HUGE_PAGES)
    return Pointer.at(select(mapped, memory.address, 0), U8)


def unmap_memory(memory: Pointer, size: Value) -> None:
    _munmap(memory, _whole(size))
