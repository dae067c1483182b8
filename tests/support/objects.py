"""Object code for machines other than this one."""

import ctypes
import functools
import struct

import llvmlite.binding as llvm
import pytest

import bosal
from bosal.jit import compiler, kernel
from bosal.jit.kernel import Kernel
from bosal.jit.targets.portable import Target
from tests.support.models import write_model

WINDOWS, WINDOWS_ARM = "x86_64-pc-windows-msvc", "aarch64-pc-windows-msvc"
MACOS, MACOS_ARM = "x86_64-apple-darwin23.0.0", "arm64-apple-darwin23.0.0"

_CALL_AS_WINDOWS = """define i64 @kernel(ptr %function, ptr %arguments, i64 %task, i64 %worker) {
    %result = call win64cc i64 %function(ptr %arguments, i64 %task, i64 %worker)
    ret i64 %result
}"""


def load_as_on(triple, patch):
    """From here on, kernels are linked and called as on that system, which has this CPU's architecture."""
    linker, host_link = llvm.create_lljit_compiler(use_jit_link="windows" not in triple), compiler.link
    symbol, libraries = "_kernel" if "apple" in triple else "kernel", []
    no_probe = host_link(compiler.object_code("define void @kernel() { ret void }", Target()))

    def link(code):
        builder = llvm.JITLibraryBuilder().add_object_img(code).import_symbol("__chkstk", no_probe[0])
        libraries.append(builder.export_symbol(symbol).link(linker, str(len(libraries))))
        return libraries[-1][symbol], (libraries[-1], no_probe)

    if triple == WINDOWS:
        address, library = host_link(compiler.object_code(_CALL_AS_WINDOWS, Target()))
        libraries.append(library)
        call = ctypes.CFUNCTYPE(*[ctypes.c_int64] * 5)(address)
        patch.setattr(kernel, "_NATIVE", lambda function: functools.partial(call, function))
    patch.setattr(compiler, "link", link)


def kernels_of_a_reply(folder, variant, type, kv):
    """Each kernel, with its parameters, that loading a tiny model and sampling from it compiles."""
    seen, compile = {}, Kernel.compile

    def record(self, *parameters, **settings):
        seen[self, parameters] = None
        return compile(self, *parameters, **settings)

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
