"""The keys and values of a model file, with getters that check what they return."""

import math
import reprlib
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from bosal.errors import InvalidModel
from bosal.files.strings import Strings

Value = TypeVar("Value")

NO_VOCABULARY = ("none", "no_vocab")  # as tokenizer.ggml.model
MAX_TOKENS = 1 << 22


class Metadata(dict[str, Any]):
    """Values are int, float, bool, str, Strings or a NumPy array. With no default, a key is required."""

    def integer(self, key: str, default: int | None = None) -> int:
        return self._typed(key, default, int, "an integer")

    def number(self, key: str, default: float | None = None) -> float:
        value = self.get(key, default)
        number = float(value) if type(value) is int else self._typed(key, default, float, "a number")
        if not math.isfinite(number):
            raise _mistyped(key, number, "a finite number")
        return number

    def flag(self, key: str, default: bool | None = None) -> bool:
        return self._typed(key, default, bool, "true or false")

    def string(self, key: str, default: str | None = None) -> str:
        return self._typed(key, default, str, "a string")

    def strings(self, key: str) -> Strings:
        if isinstance(value := self.get(key), list):  # of metadata that is made in memory
            return Strings.of(value)
        return self._typed(key, None, Strings, "a list of strings")

    def array(self, key: str, default: NDArray[Any] | None = None) -> NDArray[Any]:
        return self._typed(key, default, np.ndarray, "an array of numbers")

    def tokens(self) -> Strings:
        """The text of each token. A file without a vocabulary gives only their number, and their texts are empty."""
        if self.string("tokenizer.ggml.model", "") not in NO_VOCABULARY:
            return self.strings("tokenizer.ggml.tokens")
        key = f"{self.string('general.architecture')}.vocab_size"
        if not 1 <= (count := self.integer(key)) <= MAX_TOKENS:
            raise _mistyped(key, count, f"from 1 to {MAX_TOKENS}")
        return Strings.blank(count)

    def _typed(self, key: str, default: Value | None, kind: type[Value], wanted: str) -> Value:
        if key not in self:
            if default is None:
                raise InvalidModel(f"The model's metadata has no {key}. Download or convert the model again.")
            return default
        value = self[key]
        if type(value) is not kind:  # a bool is an instance of int, but not an integer here
            raise _mistyped(key, value, wanted)
        return value


def _mistyped(key: str, value: object, wanted: str) -> InvalidModel:
    return InvalidModel(
        f"The model's {key} is {reprlib.repr(value)}, but must be {wanted}. Download or convert the model again."
    )
