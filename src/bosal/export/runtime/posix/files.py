"""Weights and saved contexts as files."""

from bosal.export.runtime import contexts, models
from bosal.export.runtime.errors import OK, attempt, refuse, report, require
from bosal.export.runtime.interface import claimed
from bosal.export.runtime.posix import libc
from bosal.export.runtime.state import Chat, Model, Runtime
from bosal.export.runtime.system import BLOCK, Block, contents, discard, reserve
from bosal.jit.control import loop_while, when
from bosal.jit.kernel import Int
from bosal.jit.linking import CInt, Text, copy, function, is_null, leave
from bosal.jit.memory import Pointer, Variable, local_array
from bosal.jit.values import Index, Value, select

_DRAFT = ".partial-XXXXXX"
_FAILED = -1  # as the C library says it


def _cannot(verb: str, remedy: str, path: Pointer) -> Value:
    return report("system_error", f"Cannot {verb} ", path, ": ", libc.strerror(libc.errno()), f". {remedy}")


@function
def _map(*, path: Text, file: Block) -> CInt:
    """An empty file has no mapping, but an address all the same."""
    refuse(is_null(path), "invalid_argument", "The path is NULL.")
    descriptor = libc.open(path, libc.NON_BLOCKING | libc.CLOSE_ON_EXEC)
    status = Variable(OK)
    file["address"] = file["size"] = 0
    with when(descriptor >= 0), when(libc.read(descriptor, file, 0).equals(0)):  # which a folder refuses
        file["size"] = size = libc.lseek(descriptor, 0, libc.FROM_END)
        file["address"] = select(size.equals(0), path.address, 0)
        with when(size > 0):
            file["address"] = libc.map_memory(size, libc.READ, libc.PRIVATE, descriptor).address
    with when(file["address"].equals(0)):
        status.value = _cannot("read", "Check the path, and that the file fits in the address space.", path)
    with when(descriptor >= 0):
        libc.close(descriptor)
    return status.value


@function
def unmap(*, file: Block) -> None:
    with when(file["size"] > 0):
        libc.unmap_memory(contents(file), file["size"])


@function
def load(runtime: Runtime, *, path: Text) -> Model:
    file = local_array(BLOCK, 1)
    require(_map(path=path, file=file))
    model: Pointer = models.load_memory(runtime, weights=contents(file), size=file["size"])
    with when(is_null(model)):
        unmap(file=file)
        leave()
    copy(model.field("file"), file, BLOCK.itemsize)
    return model


@function
def _restore(runtime: Runtime, *, chat: Chat, path: Text) -> CInt:
    file = local_array(BLOCK, 1)
    attempt(_map(path=path, file=file))
    status: CInt = contexts.restore(runtime, chat=chat, saved=contents(file), size=file["size"])
    unmap(file=file)
    return status


@function
def restore(runtime: Runtime, *, chat: Chat, path: Text) -> CInt:
    with claimed(chat):
        status: CInt = _restore(runtime, chat=chat, path=path)
    return status


@function
def _write(*, descriptor: CInt, data: Text, size: Int) -> CInt:
    done = Variable(0)
    with loop_while(lambda: done.value < size):
        count = libc.write(descriptor, data + done.value, size - done.value)
        with when((count < 0) & libc.errno().differs(libc.INTERRUPTED)):
            leave(_FAILED)
        done.value += select(count > 0, count, 0)
    return OK


@function
def _write_context(runtime: Runtime, *, chat: Chat, descriptor: CInt) -> CInt:
    def write(data: Pointer, size: Index) -> None:
        attempt(_write(descriptor=descriptor, data=data, size=size))

    header = local_array(contexts.HEADER, 1)
    contexts.describe(runtime, chat=chat, header=header)
    contexts.write_context(runtime, chat, header, write)
    result: CInt = libc.fsync(descriptor)
    return result


@function
def _replace(runtime: Runtime, *, chat: Chat, path: Text) -> CInt:
    """Writes a draft beside the file, and renames it."""
    name, length = local_array(BLOCK, 1), libc.strlen(path)
    attempt(reserve(runtime.system, block=name, size=length + len(_DRAFT) + 1))
    draft = contents(name)
    copy(draft, path, length)
    for index, byte in enumerate(_DRAFT.encode()):
        draft[length + index] = byte
    descriptor = libc.mkostemp(draft, libc.CLOSE_ON_EXEC)
    status = Variable(OK)
    result = Variable(descriptor)
    with when(descriptor >= 0):
        result.value = _write_context(runtime, chat=chat, descriptor=descriptor)
        with when(result.value.equals(0)):
            result.value = libc.rename(draft, path)
    with when(result.value < 0):
        status.value = _cannot("write", "Check that the folder is writable and has room.", path)
    with when(descriptor >= 0):
        libc.close(descriptor)
        with when(result.value < 0):
            libc.unlink(draft)
    discard(runtime.system, block=name)
    return status.value


@function
def _save(runtime: Runtime, *, chat: Chat, path: Text) -> CInt:
    """A rename would replace a link or a device itself."""
    refuse(is_null(path), "invalid_argument", "The path is NULL.")
    refuse(libc.is_irregular(path), "system_error", path, " is not a regular file. Choose another name.")
    real = libc.realpath(path, None)
    status: CInt = _replace(runtime, chat=chat, path=select(is_null(real), path.address, real.address))
    libc.free(real)
    return status


@function
def save(runtime: Runtime, *, chat: Chat, path: Text) -> CInt:
    with claimed(chat):
        status: CInt = _save(runtime, chat=chat, path=path)
    return status
