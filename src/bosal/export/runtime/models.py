"""Loading and freeing a model."""

from bosal.export.formats import WEIGHTS_MAGIC, checksum
from bosal.export.runtime.errors import OK, attempt, refuse, require
from bosal.export.runtime.stamps import check_stamp
from bosal.export.runtime.state import MODEL, Model, Runtime
from bosal.export.runtime.system import BLOCK, contents, discard, reserve
from bosal.jit.control import when
from bosal.jit.kernel import Int
from bosal.jit.linking import CInt, Size, Text, copy, function, is_null, run
from bosal.jit.memory import local_array

_REMEDY = "Use the weights.bin that was exported with this code, or export again."


@function
def _check(runtime: Runtime, *, weights: Text, size: Int) -> CInt:
    image = runtime.image
    refuse(is_null(weights), "invalid_argument", "The weights are NULL.")
    attempt(runtime.system.check_cpu(runtime.target))
    check_stamp(runtime, weights, size, WEIGHTS_MAGIC, "invalid_weights", "weights file", _REMEDY)
    damage = f"The weights file is damaged. {_REMEDY}"
    refuse(size.differs(image.size), "invalid_weights", damage)
    found = run(checksum, earlier=0, data=weights, size=image.checked_bytes)
    refuse(found.differs(image.checksum), "invalid_weights", damage)
    return OK


@function
def load_memory(runtime: Runtime, *, weights: Text, size: Size) -> Model:
    own = local_array(BLOCK, 1)
    require(_check(runtime, weights=weights, size=size))
    require(reserve(runtime.system, block=own, size=MODEL.itemsize))
    model = contents(own, MODEL)
    copy(model.field("own"), own, BLOCK.itemsize)
    model["weights"], model["users"] = weights.address, 1
    return model


@function
def free_model(runtime: Runtime, *, model: Model) -> None:
    with when(~is_null(model)), when(model.field("users").atomic("add", -1).equals(1)):
        runtime.system.unmap(model.field("file"))
        discard(runtime.system, block=model.field("own"))
