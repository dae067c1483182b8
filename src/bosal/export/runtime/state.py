"""What the runtime is compiled with, and the records of a model and a chat."""

from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Any

import numpy as np

from bosal.backends.cpu.kernels.control import CONTROL
from bosal.backends.cpu.kernels.step import STEP
from bosal.backends.cpu.memory import pieces_per_slab
from bosal.backends.cpu.program import MAX_ROWS
from bosal.export.header import OPTIONS
from bosal.export.image import Image
from bosal.export.runtime.system import BLOCK, System, contents
from bosal.export.text.kernels import PIECE_BYTES, REPLY
from bosal.jit.memory import Element, Pointer
from bosal.jit.targets.portable import Target
from bosal.jit.types import U8
from bosal.plan.batch import PAGE
from bosal.plan.sizes import ceil_div, round_up
from bosal.sampling.kernels import USES, scratch_arrays

# `users` counts the caller's handle and the chats. `file` is the mapping, if the runtime made one.
MODEL = np.dtype([("own", BLOCK), ("file", BLOCK), ("weights", "i8"), ("users", "i8")])
Model = Annotated[Pointer, MODEL]

BLOCKS = ("memory", "arrays", "taken", "slot", "checkpoint", "history")
_COUNTS = (
    "model",
    "busy",
    "pages",  # that have memory
    # The conversation is `history_size` bytes of the history. A turn that is under way follows, up to `written`.
    "history_size",
    "reply_start",
    "written",
    "replying",
    "finish",
    # The tokens are the prompt and then the reply. The cache holds `computed`, and the checkpoint `checkpointed`.
    "prompt_tokens",
    "token_count",
    "computed",
    "checkpointed",
    "checkpoint_at",
    "use_count",
    "piece_size",
)
CHAT = np.dtype(
    [
        ("control", CONTROL),
        *((name, BLOCK) for name in ("own", "workers", *BLOCKS)),
        *((name, "i8") for name in _COUNTS),
        ("options", OPTIONS),
        ("reply", REPLY),
        ("piece", "u1", 2 * PIECE_BYTES + 1),  # a token's text, what the end of the reply releases, and a NUL
    ]
)
Chat = Annotated[Pointer, CHAT]


@dataclass(frozen=True, eq=False)
class Runtime:
    image: Image
    system: System
    target: Target
    width: int  # of the logits
    context: int

    @property
    def slab_pages(self) -> int:
        return pieces_per_slab(max(self.image.page_bytes, 1))

    @cached_property
    def arrays(self) -> np.dtype[Any]:
        """A chat's arrays, each in whole cache lines. The large ones are touched only as far as the chat has got."""
        pages = ceil_div(self.context, PAGE)
        fields: dict[str, tuple[Any, int]] = {
            "starts": (np.int32, 2),
            "logit_rows": (np.int32, 1),
            "zero": (np.int32, 1),
            "positions": (np.int32, MAX_ROWS),
            **scratch_arrays(self.width),
            "uses": (USES, self.width),
            "use_rows": (np.int32, self.width),
            "slabs": (BLOCK, ceil_div(pages, self.slab_pages)),
            "page_table": (np.int32, pages),
            "page_addresses": (np.int64, pages),
            "tokens": (np.int32, self.context),
            "encoded": (np.int32, self.context),
        }
        return np.dtype([(name, dtype, round_up(count, 16)) for name, (dtype, count) in fields.items()])

    def array(self, chat: Pointer, name: str) -> Pointer:
        return contents(chat.field("arrays"), self.arrays).field(name)

    def weights(self, chat: Pointer) -> Pointer:
        return Pointer.at(Pointer.at(chat["model"], MODEL)["weights"], U8)

    def constant(self, chat: Pointer, name: str, element: Element = U8) -> Pointer:
        return (self.weights(chat) + self.image.constants[name]).cast(element)

    def step(self, chat: Pointer) -> Pointer:
        return (contents(chat.field("memory")) + self.image.step).cast(STEP)

    @property
    def working_offset(self) -> int:
        """In a chat's memory."""
        return round_up(self.image.record_bytes, 4096)

    @property
    def scratch_offset(self) -> int:
        return self.working_offset + round_up(self.image.working_bytes, 4096)
