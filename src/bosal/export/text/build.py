"""The tables for one model."""

from bosal.files.metadata import Metadata
from bosal.text.tokenizer import Tokenizer


def build_tables(metadata: Metadata, tokenizer: Tokenizer, system: str | None = None) -> bytes:
    """One flat array that holds offsets and no addresses. Place it at a multiple of 8 bytes.

    Every chat starts with the `system` message. A model is refused, with a BosalError, if it has no chat template or
    if the kernels would read or write its text otherwise than Python does.
    """
    raise NotImplementedError
