"""Read a folder that `transformers` has saved: its settings and its tensors."""

import re
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import ml_dtypes  # noqa: F401  (gives NumPy bfloat16)
import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, RootModel, ValidationError
from safetensors import SafetensorError, safe_open

from bosal.errors import InvalidModel

INDEX_FILE = "model.safetensors.index.json"
SETTINGS_FILES = (
    "config.json",
    "generation_config.json",
    "tokenizer.json",
    "tokenizer_config.json",
    "chat_template.jinja",
    "chat_template.json",
    INDEX_FILE,
)
USE_GGUF = "Use a GGUF file of the model instead."

Schema = TypeVar("Schema", bound=BaseModel)
Fields = RootModel[dict[str, Any]]

_FLOAT_TYPES = ("F32", "F16", "BF16")
# Models that also take images or sound nest the text model, and older files store rope's frequencies.
_TEXT_PREFIX = re.compile(r"^(model\.language_model\.|language_model\.model\.|language_model\.|model\.)")
_NOT_TEXT = re.compile(
    r"^(vision_tower|audio_tower|multi_modal_projector|embed_vision|embed_audio)\.|rotary_emb\.inv_freq$"
)


def read_text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except FileNotFoundError:
        raise InvalidModel(f"The model has no {path.name} in {path.parent}. Download it into that folder.") from None
    except (OSError, UnicodeDecodeError) as error:
        raise InvalidModel(f"Cannot read {path}: {error}. Download it again.") from None


def read_json(path: Path, schema: type[Schema], required: bool = True) -> Schema:
    try:
        return schema.model_validate_json(read_text(path) if required or path.exists() else "{}")
    except ValidationError as error:
        raise invalid_settings(path.name, error) from None


def invalid_settings(file: str, error: ValidationError) -> InvalidModel:
    first = error.errors()[0]
    remedy = "Correct the file, or download it again." if first["type"] == "json_invalid" else USE_GGUF
    field = ".".join(map(str, first["loc"])) or "the file"
    return InvalidModel(f"Cannot convert the model's {file}: {field}: {first['msg']}. {remedy}")


class StoredTensor(NamedTuple):
    path: Path
    key: str
    shape: tuple[int, ...]

    def rows(self, start: int, end: int) -> NDArray[np.float32]:
        """The file is mapped anew each time, because an open mapping keeps every page that it has read."""
        with _open(self.path) as file:
            return np.asarray(file.get_slice(self.key)[start:end], np.float32)


class _Index(BaseModel):
    weight_map: dict[str, str] = {}


def list_tensors(folder: Path) -> dict[str, StoredTensor]:
    """The text model's tensors, by their names inside it: `layers.0.mlp.up_proj.weight`."""
    shards = set(read_json(folder / INDEX_FILE, _Index, required=False).weight_map.values())
    paths = [folder / Path(shard).name for shard in sorted(shards)]
    paths = paths or sorted(folder.glob("model*.safetensors")) or sorted(folder.glob("*.safetensors"))
    if not paths:
        raise InvalidModel(f"{folder} holds no safetensors file. Download the model's weights into it.")
    tensors = {}
    for path in paths:
        with _open(path) as file:
            for key in file.keys():  # noqa: SIM118  (it is not a dict)
                name, view = _TEXT_PREFIX.sub("", key), file.get_slice(key)
                if _NOT_TEXT.search(name):
                    continue
                if name in tensors:
                    raise InvalidModel(f"The tensor {name!r} appears twice in {folder}. Keep one set of weights there.")
                if (dtype := view.get_dtype()) not in _FLOAT_TYPES:
                    raise InvalidModel(f"The tensor {name!r} is {dtype}. Convert the model's 16-bit weights.")
                tensors[name] = StoredTensor(path, key, tuple(view.get_shape()))
    return tensors


def _open(path: Path) -> Any:
    try:
        return safe_open(path, "numpy")
    except (OSError, SafetensorError) as error:
        raise InvalidModel(f"Cannot read {path}: {error}. Download it again, not as a Git LFS pointer.") from None
