"""Making and freeing a chat, and growing its memory."""

from typing import Annotated, Any

from bosal.backends.cpu.kernels.step import BATCH_ARRAYS
from bosal.export.header import OPTIONS
from bosal.export.image import Base
from bosal.export.runtime.errors import OK, attempt, refuse, refuse_null, require
from bosal.export.runtime.models import free_model
from bosal.export.runtime.state import BLOCKS, CHAT, MODEL, Chat, Model, Runtime
from bosal.export.runtime.system import BLOCK, contents, discard, reserve
from bosal.jit.control import loop, loop_while, when
from bosal.jit.kernel import Int
from bosal.jit.linking import CInt, copy, function, is_null, kernel_address
from bosal.jit.maths import ceil_div, minimum
from bosal.jit.memory import Pointer, local_array
from bosal.jit.types import I32, I64, U16
from bosal.jit.values import Index, select
from bosal.plan.batch import PAGE
from bosal.plan.sizes import round_up
from bosal.request import Options

# In C, 0 stands for these.
_DEFAULTS = {"top_p": 1.0, "repeat_penalty": 1.0, "repeat_window": Options.model_fields["repeat_window"].default}
_LARGEST = 2**31 - 1


def _limits(runtime: Runtime, name: str) -> tuple[Any, Any]:
    """As in Python."""
    if name not in Options.model_fields:
        return {"context": (2, runtime.context), "threads": (1, runtime.system.most_threads)}[name]
    rules = Options.model_fields[name].metadata
    low, high = ([getattr(rule, bound) for rule in rules if hasattr(rule, bound)] for bound in ("ge", "le"))
    return low[0], high[0] if high else _LARGEST


@function
def _set_options(runtime: Runtime, *, chat: Chat, given: Annotated[Pointer, OPTIONS]) -> CInt:
    options = chat.field("options")
    with when(~is_null(given)):
        copy(options, given, OPTIONS.itemsize)
    for name in (name for name in OPTIONS.names or () if name != "seed"):
        (low, high), value = _limits(runtime, name), options[name]
        valid = value.equals(0) | (value >= low) & (value <= high)
        refuse(
            ~valid, "invalid_argument", "The option ", name, " is out of range. Give ", f"{low} to {high}", ", or 0."
        )
    for name, default in (_DEFAULTS | {"context": runtime.context, "max_tokens": _LARGEST}).items():
        options[name] = select(options[name].equals(0), default, options[name])
    with when(options["threads"].equals(0)):
        options["threads"] = minimum(runtime.system.usable_cores(), runtime.system.most_threads)
    return OK


def _copy_records(runtime: Runtime, chat: Pointer) -> None:
    image, memory = runtime.image, contents(chat.field("memory"))
    bases = local_array(I64, Base.KERNELS + len(image.kernels))
    bases[Base.NOTHING], bases[Base.THREADS] = 0, chat.field("options")["threads"]
    for base, place in {
        Base.RECORDS: memory,
        Base.WORKING: memory + runtime.working_offset,
        Base.SCRATCH: memory + runtime.scratch_offset,
        Base.FILE: runtime.weights(chat),
        Base.MATRICES: runtime.weights(chat) + image.checked_bytes,
    }.items():
        bases[base] = place.address
    for number, (kernel, parameters) in enumerate(image.kernels, Base.KERNELS):
        bases[number] = kernel_address(kernel, *parameters)
    records, choices = runtime.constant(chat, "records", I64), runtime.constant(chat, "bases", U16)
    with loop(image.record_bytes // 8) as i:
        memory.cast(I64)[i] = records[i] + bases[choices[i]]


@function
def _prepare(runtime: Runtime, *, chat: Chat, options: Annotated[Pointer, OPTIONS]) -> CInt:
    attempt(_set_options(runtime, chat=chat, given=options))
    image, threads = runtime.image, chat.field("options")["threads"].to(I64)
    taken_stride = round_up(image.launch_count, 32)
    sizes: dict[str, Index] = {
        "memory": runtime.scratch_offset + threads * image.scratch_bytes,
        "arrays": runtime.arrays.itemsize,
        "taken": threads * taken_stride * I32.itemsize,
        "slot": image.slot_bytes,
        "checkpoint": image.slot_bytes,
    }
    for name, size in sizes.items():
        attempt(reserve(runtime.system, block=chat.field(name), size=size))
    _copy_records(runtime, chat)

    # A batch is one sequence, in slot 0 and with no drafts. Its page i is page i.
    step, arrays = runtime.step(chat), {"page_tables": "page_table", "slots": "zero", "drafts": "zero"}
    for name in (*BATCH_ARRAYS, "page_addresses"):
        step[name] = runtime.array(chat, arrays.get(name, name)).address
    step["slot_addresses"], step["sequences"] = chat.field("slot").field("address").address, 1

    control = chat.field("control")
    control["launches"] = (contents(chat.field("memory")) + image.launches).address
    control["launch_count"], control["threads"] = image.launch_count, threads
    control["taken"], control["taken_stride"] = chat.field("taken")["address"], taken_stride
    return runtime.system.start_workers(chat.field("workers"), control)


@function
def _allocate_chat(runtime: Runtime, *, model: Model, own: Annotated[Pointer, BLOCK]) -> CInt:
    refuse_null(model, "model")
    attempt(reserve(runtime.system, block=own, size=CHAT.itemsize))
    return OK


@function
def new_chat(runtime: Runtime, *, model: Model, options: Annotated[Pointer, OPTIONS]) -> Chat:
    own = local_array(BLOCK, 1)
    require(_allocate_chat(runtime, model=model, own=own))
    chat = contents(own, CHAT)
    copy(chat.field("own"), own, BLOCK.itemsize)
    chat["model"] = model.address
    model.field("users").atomic("add", 1)
    status = _prepare(runtime, chat=chat, options=options)
    with when(status.differs(OK)):
        free_chat(runtime, chat=chat)
    require(status)
    return chat


@function
def free_chat(runtime: Runtime, *, chat: Chat) -> None:
    system = runtime.system
    with when(~is_null(chat)):
        system.stop_workers(chat.field("workers"))
        with loop(ceil_div(chat["pages"], runtime.slab_pages)) as slab:
            discard(system, block=runtime.array(chat, "slabs") + slab)
        free_model(runtime, model=Pointer.at(chat["model"], MODEL))
        for name in (*BLOCKS, "own"):
            discard(system, block=chat.field(name))


@function
def reserve_pages(runtime: Runtime, *, chat: Chat, tokens: Int) -> CInt:
    """`tokens` is within the chat's context."""
    page_bytes, slab_pages = runtime.image.page_bytes, runtime.slab_pages
    with loop_while(lambda: chat["pages"] * PAGE < tokens):
        page = chat["pages"]
        slab = runtime.array(chat, "slabs") + page // slab_pages
        with when((page % slab_pages).equals(0)):
            count = minimum(slab_pages, ceil_div(chat.field("options")["context"].to(I64), PAGE) - page)
            attempt(reserve(runtime.system, block=slab, size=count * page_bytes))
        runtime.array(chat, "page_table")[page] = page
        runtime.array(chat, "page_addresses")[page] = slab["address"] + page % slab_pages * page_bytes
        chat["pages"] = page + 1
    return OK


@function
def reserve_history(runtime: Runtime, *, chat: Chat, size: Int) -> CInt:
    history, larger = chat.field("history"), local_array(BLOCK, 1)
    with when(size > history["size"]):
        attempt(reserve(runtime.system, block=larger, size=2 * size))
        with when(history["size"] > 0):
            copy(contents(larger), contents(history), history["size"])
        discard(runtime.system, block=history)
        copy(history, larger, BLOCK.itemsize)
    return OK
