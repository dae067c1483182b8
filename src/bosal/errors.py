"""Every expected failure. A message names the cause and the remedy; `code` is what protocols report."""


class BosalError(Exception):
    code = "error"


class InvalidRequest(BosalError):
    code = "invalid_request"


class ContextExceeded(InvalidRequest):
    code = "context_length_exceeded"


class QueueFull(BosalError):
    code = "queue_full"


class InvalidModel(BosalError):
    """A model's files are damaged, or hold something that Bosal cannot run."""

    code = "invalid_model"


class ModelNotFound(BosalError):
    code = "model_not_found"


class InvalidSession(BosalError):
    """A session file is missing, damaged, newer than this release or from another model."""

    code = "invalid_session"


class ModelClosed(BosalError):
    code = "model_closed"


def require_extra(extra: str, *modules: str) -> None:
    """Bosal is not on PyPI, where its name could fetch somebody else's package, so the remedy names a clone."""
    from importlib.util import find_spec

    if not all(map(find_spec, modules)):
        raise BosalError(f'This needs the {extra} extra. In a clone of Bosal, run: pip install ".[{extra}]"')


def as_bosal_error(error: BaseException) -> BosalError:
    """What to report for an exception that ends a request, even an unexpected one."""
    if isinstance(error, BosalError):
        return error
    if isinstance(error, MemoryError):
        failure = BosalError("The machine ran out of memory. Free some, or lower cache_bytes.")
    else:
        failure = BosalError(f"The request failed with {error!r}. This is a fault in Bosal: please report it.")
    failure.__cause__ = error
    return failure
