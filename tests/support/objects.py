"""Object code for machines other than this one."""

import struct

import llvmlite.binding as llvm
import pytest

import bosal
from bosal.jit.kernel import Kernel
from tests.support.models import write_model

WINDOWS, WINDOWS_ARM = "x86_64-pc-windows-msvc", "aarch64-pc-windows-msvc"
MACOS, MACOS_ARM = "x86_64-apple-darwin23.0.0", "arm64-apple-darwin23.0.0"


def kernels_of_a_reply(folder, variant, type, kv):
    """Each kernel, with its parameters, that loading a tiny model and sampling from it compiles."""
    seen, compile = {}, Kernel.compile

    def record(kernel, *parameters, **settings):
        seen[kernel, parameters] = None
        return compile(kernel, *parameters, **settings)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Kernel, "compile", record)
        with bosal.load(write_model(folder / f"{variant}.gguf", variant, type), threads=1, kv=kv) as model:
            model.generate("the the the", max_tokens=4, logprobs=1)
    return list(seen)


def undefined_symbols(code):
    """Of a 64-bit ELF or Mach-O object."""
    if code.startswith(b"\x7fELF"):
        file = llvm.ObjectFileRef.from_data(code)
        sections = {section.name(): section.data() for section in file.sections() if section.name()}
        names, symbols = sections[b".strtab"], struct.iter_unpack("<I2xH16x", sections[b".symtab"])
    else:
        at, symbol_table = 32, 2
        while (command := struct.unpack_from("<6I", code, at))[0] != symbol_table:
            at += command[1]
        _, _, start, count, strings, _ = command
        names, symbols = code[strings:], struct.iter_unpack("<IxB10x", code[start : start + 16 * count])
    return {names[name : names.index(0, name)].decode() for name, section in symbols if not section} - {""}
