"""From LLVM IR to object code, and from object code to an address in this process."""

import functools
import itertools
from typing import Any

import llvmlite.binding as llvm

from bosal.jit.emitter import SYMBOL
from bosal.jit.targets.portable import HOST, Target

_library_numbers = itertools.count()

# Windows commits a thread's stack a page at a time, so a large frame must touch its pages in order.
_INLINE_STACK_PROBES = """
!llvm.module.flags = !{!0, !1}
!0 = !{i32 4, !"probe-stack", !"inline-asm"}
!1 = !{i32 8, !"stack-probe-size", i32 2048}
"""


def _is_windows(triple: str) -> bool:
    return "windows" in triple


def _is_windows_on_arm(target: Target) -> bool:
    return _is_windows(target.triple) and target.architecture == "aarch64"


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
    triple, features, reloc, model = target.triple, target.features, "pic", "small"
    if _is_windows(triple):
        # The only linker there may put code and constants any distance apart, and is at its best with ELF.
        triple, reloc, model = f"{triple}-elf", "static", "large"
    if _is_windows_on_arm(target):
        # LLVM's code for that system reaches only 4 GB. Its calling convention is the standard one without x18.
        triple, features = "aarch64-unknown-none-elf", (*features, "reserve-x18")
    if target.architecture == "wasm32":
        reloc = "static"  # position-independent WebAssembly needs a dynamic loader
    switches = ",".join(f"+{feature}" for feature in features)
    backend = llvm.Target.from_triple(triple)
    return backend.create_target_machine(target.cpu, switches, opt=3, reloc=reloc, codemodel=model, jit=True)


@functools.cache
def _linker() -> llvm.LLJIT:
    """JITLink, which Windows lacks, keeps a kernel's code and constants within reach of 32-bit offsets."""
    _initialise(foreign=False)
    return llvm.create_lljit_compiler(use_jit_link=not _is_windows(HOST))


def identity(target: Target) -> str:
    """All that object code depends on, besides the kernel."""
    return f"{llvm.llvm_version_info} {target.triple} {target.name} {target.cpu} {target.features}"


def _optimise(source: str, target: Target) -> llvm.ModuleRef:
    """Kernels are already unrolled and vectorised, so this only tidies up: it never reorders float arithmetic."""
    machine = _machine(target)
    module = llvm.parse_assembly(source)
    if _is_windows_on_arm(target):
        module.link_in(llvm.parse_assembly(_INLINE_STACK_PROBES))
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
    """A relocatable object for the target's triple, with any number of functions. For Windows, only `link` takes it."""
    return bytes(_machine(target).emit_object(_optimise(source, target)))


def assembly(source: str, target: Target) -> str:
    return str(_machine(target).emit_assembly(_optimise(source, target)))


def link(code: bytes) -> tuple[int, Any]:
    """The kernel's address, and the object that keeps its code in memory."""
    builder = llvm.JITLibraryBuilder().add_object_img(code).add_current_process().export_symbol(SYMBOL)
    library = builder.link(_linker(), f"kernel{next(_library_numbers)}")
    return library[SYMBOL], library
