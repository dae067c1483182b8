"""The export for Node and browsers: bosal.wasm, weights.bin, and the wrapper and chat page in `web`."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from bosal.errors import BosalError, InvalidRequest, require_extra
from bosal.export.build import ExportOptions, Progress, build
from bosal.export.folder import WEIGHTS
from bosal.export.header import FINISH, OPTIONS, STATUS
from bosal.export.runtime.system import Bare
from bosal.files.gguf import open_gguf
from bosal.files.store import resolve
from bosal.jit.targets.wasm import Wasm

WEB = Path(__file__).with_name("web")
TARGET = Wasm()

_MOST_TENSOR_BYTES = 4 * 10**9  # the rest of 2³² is for the tokenizer and a chat
_MEMORY_BYTES = 2**32 - 2**16  # without the last page, the end of every range is an address too
_STACK_BYTES = 1 << 20
_IMPORTS = "allocate\nrelease\n"


def write(model: str | os.PathLike[str], options: ExportOptions, folder: Path, progress: Progress) -> None:
    require_extra("export", "ziglang")
    file = open_gguf(resolve(model, progress=progress))
    if (size := sum(tensor.data.nbytes for tensor in file.tensors.values())) > _MOST_TENSOR_BYTES:
        raise InvalidRequest(
            f"The model's weights take {size / 1e9:.2f} GB, and WebAssembly has room for {_MOST_TENSOR_BYTES // 10**9}"
            " GB. Use a smaller model or quantization, or the target c."
        )
    module = link(build(file.path, options, TARGET, Bare(), folder / WEIGHTS, progress))
    name = file.metadata.string("general.name", file.path.stem)
    manifest = _manifest(name, (folder / WEIGHTS).stat().st_size)
    (folder / "bosal.wasm").write_bytes(module + _custom_section(b"bosal", manifest))
    for path in WEB.iterdir():
        shutil.copyfile(path, folder / path.name)


def link(code: bytes) -> bytes:
    """Zig's package carries LLVM's linker. The stack comes first, so that an overflow traps."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "bosal.o").write_bytes(code)
        (folder / "imports").write_text(_IMPORTS)
        command = [sys.executable, "-m", "ziglang", "wasm-ld", "bosal.o", "-o", "bosal.wasm"]
        command += ["--no-entry", "--export-dynamic", "--allow-undefined-file=imports"]
        command += ["--stack-first", "-z", f"stack-size={_STACK_BYTES}", f"--max-memory={_MEMORY_BYTES}"]
        command += ["--strip-all", "--compress-relocations"]
        linker = subprocess.run(command, cwd=folder, capture_output=True, text=True, errors="replace")
        if linker.returncode:
            raise BosalError(
                f"Linking failed: {linker.stderr.strip()}\nInstall the export extra again, or report this."
            )
        return (folder / "bosal.wasm").read_bytes()


def _manifest(name: str, weights_size: int) -> bytes:
    """What the wrapper must know of the model and of bosal.h."""
    assert OPTIONS.fields is not None
    manifest = {
        "name": name,
        "weights_size": weights_size,
        "options": {option: {"type": field[0].name, "offset": field[1]} for option, field in OPTIONS.fields.items()},
        "options_size": OPTIONS.itemsize,
        "statuses": {number: status for status, number in STATUS.items()},
        "finishes": {number: finish for finish, number in FINISH.items()},
    }
    return json.dumps(manifest).encode()


def _custom_section(name: bytes, data: bytes) -> bytes:
    """Section 0, with its size in five groups of 7 bits."""
    body = bytes([len(name)]) + name + data
    size = [len(body) >> 7 * group & 0x7F | (0x80 if group < 4 else 0) for group in range(5)]
    return bytes([0, *size]) + body
