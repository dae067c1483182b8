"""Reading and writing the stamp that weights and saved contexts start with."""

import numpy as np

from bosal.export.formats import STAMP, VERSION, word
from bosal.export.runtime.errors import refuse
from bosal.export.runtime.state import Runtime
from bosal.jit.memory import Pointer
from bosal.jit.types import I64
from bosal.jit.values import Value


def _identity(runtime: Runtime) -> list[int]:
    return list(np.frombuffer(runtime.image.identity, np.int64).tolist())


def write_stamp(runtime: Runtime, stamp: Pointer, magic: bytes, size: Value) -> None:
    stamp["magic"], stamp["version"], stamp["size"] = word(magic), VERSION, size
    for index, part in enumerate(_identity(runtime)):
        stamp.field("identity")[index] = part


def check_stamp(
    runtime: Runtime, data: Pointer, size: Value, magic: bytes, status: str, what: str, remedy: str
) -> None:
    """Leaves the function unless the data is whole, and belongs to this export."""
    stamp = data.cast(STAMP)
    refuse(size < STAMP.itemsize, status, f"The {what} is cut off: it has only ", size, f" bytes. {remedy}")
    refuse(data.cast(I64)[0].differs(word(magic)), status, f"That is not a {what} of Bosal's. {remedy}")
    version = stamp["version"]
    refuse(version.differs(VERSION), status, f"The {what} has format ", version, f", not {VERSION}. {remedy}")
    differences = (stamp.field("identity")[index] ^ part for index, part in enumerate(_identity(runtime)))
    foreign = next(differences)
    for difference in differences:
        foreign |= difference
    refuse(foreign.differs(0), status, f"The {what} belongs to another export. {remedy}")
    sizes = size, " bytes, and should have ", stamp["size"]
    refuse(stamp["size"].differs(size), status, f"The {what} is cut off or damaged: it has ", *sizes, f". {remedy}")
