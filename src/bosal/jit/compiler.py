"""From LLVM IR to object code, and from object code to an address in this process."""

import functools
import itertools
from typing import Any

import llvmlite.binding as llvm

from bosal.jit.emitter import SYMBOL
from bosal.jit.targets.portable import HOST, Target

_library_numbers = itertools.count()


def _is_contiguous(triple: str) -> bool:
    """JITLink keeps a kernel's code and constants together, within reach of 32-bit offsets.

    The older linker, the only one on Windows, may put them any distance apart.
    """
    return "windows" not in triple


@functools.cache
def _initialise(foreign: bool) -> None:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    llvm.initialize_native_asmparser()
    if foreign:
        llvm.initialize_all_targets()
        llvm.initialize_all_asmprinters()


@functools.cache
def _machine(target: Target) -> llvm.TargetMachine:
    _initialise(foreign=target.triple != HOST)
    features = ",".join(f"+{feature}" for feature in target.features)
    reloc, model = ("pic", "small") if _is_contiguous(target.triple) else ("static", "large")
    if target.architecture == "wasm32":
        reloc = "static"  # position-independent WebAssembly needs a dynamic loader
    backend = llvm.Target.from_triple(target.triple)
    return backend.create_target_machine(target.cpu, features, opt=3, reloc=reloc, codemodel=model, jit=True)


@functools.cache
def _linker() -> llvm.LLJIT:
    _initialise(foreign=False)
    return llvm.create_lljit_compiler(use_jit_link=_is_contiguous(HOST))


def identity(target: Target) -> str:
    """All that object code depends on, besides the kernel."""
    return f"{llvm.llvm_version_info} {target.triple} {target.name} {target.cpu} {target.features}"


def _optimise(source: str, target: Target) -> llvm.ModuleRef:
    """Kernels are already unrolled and vectorised, so this only tidies up: it never reorders float arithmetic."""
    machine = _machine(target)
    module = llvm.parse_assembly(source)
    module.triple, module.data_layout = machine.triple, str(machine.target_data)
    module.verify()
    passes = llvm.create_new_module_pass_manager()
    passes.add_sroa_pass()
    passes.add_instruction_combine_pass()
    passes.add_simplify_cfg_pass()
    passes.add_loop_rotate_pass()
    passes.run(module, llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options()))
    return module


def object_code(source: str, target: Target) -> bytes:
    """A relocatable object for the target's triple, to link here or ahead of time. It may hold several functions."""
    return bytes(_machine(target).emit_object(_optimise(source, target)))


def assembly(source: str, target: Target) -> str:
    return str(_machine(target).emit_assembly(_optimise(source, target)))


def link(code: bytes) -> tuple[int, Any]:
    """The kernel's address, and the object that keeps its code in memory."""
    builder = llvm.JITLibraryBuilder().add_object_img(code).add_current_process().export_symbol(SYMBOL)
    library = builder.link(_linker(), f"kernel{next(_library_numbers)}")
    return library[SYMBOL], library
