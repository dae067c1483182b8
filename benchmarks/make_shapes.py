"""Files with the layer shapes of published models and random weights, for timing.

Usage, from the project's root: python -m benchmarks.make_shapes FOLDER
"""

import ctypes
import sys
from pathlib import Path

import gguf
import llama_cpp
import numpy as np

from tests.support.published import write_published

LAYERS = {"qwen3-4b": 8, "gemma-3-1b": 26, "qwen3-30b-a3b": 4, "qwen3.5-4b": 8, "llama-3.2-1b": 16}
CODE_BOOKS = ("IQ1_S", "IQ1_M", "IQ2_XXS", "IQ2_XS", "IQ2_S", "IQ3_XXS", "IQ3_S")


def quantize(name: str, target: Path) -> None:
    """To Q4_K_M, by llama.cpp."""
    source, settings = target.with_suffix(".source"), llama_cpp.llama_model_quantize_default_params()
    settings.ftype = llama_cpp.LLAMA_FTYPE_MOSTLY_Q4_K_M
    write_published(source, name, layers=LAYERS[name])
    if llama_cpp.llama_model_quantize(bytes(source), bytes(target), ctypes.byref(settings)):
        sys.exit(f"llama.cpp could not quantize {name}")
    source.unlink()


def with_random_codes(source: gguf.GGUFReader, type: str, target: Path) -> None:
    """Gives every layer's matrices this type. To quantize to one takes long, and needs an importance matrix."""
    kind, random = gguf.GGMLQuantizationType[type], np.random.default_rng(0)
    writer = gguf.GGUFWriter(target, source.fields["general.architecture"].contents())
    for key, field in source.fields.items():
        if not key.startswith(("GGUF.", "general.architecture")):
            writer.add_key_value(key, field.contents(), *field.types[:2])
    for tensor in source.tensors:
        if tensor.name.startswith("blk.") and len(tensor.shape) == 2:
            data = random.integers(0, 256, gguf.quant_shape_to_byte_shape(tensor.shape[::-1].tolist(), kind), np.uint8)
            data.reshape(-1, gguf.GGML_QUANT_SIZES[kind][1])[:, -1 if type == "IQ1_M" else 1] = 0x0C  # a small scale
            writer.add_tensor(tensor.name, data, raw_dtype=kind)
        else:
            writer.add_tensor(tensor.name, tensor.data, raw_dtype=tensor.tensor_type)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    folder.mkdir(parents=True, exist_ok=True)
    llama_cpp._logger.set_verbose(False)
    for name in LAYERS:
        quantize(name, folder / f"{name}-q4_k_m.gguf")
    llama = gguf.GGUFReader(folder / "llama-3.2-1b-q4_k_m.gguf")
    for type in CODE_BOOKS:
        with_random_codes(llama, type, folder / f"llama-3.2-1b-{type.lower()}.gguf")
