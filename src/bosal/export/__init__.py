"""The same plan and kernels, compiled ahead of time for C and WebAssembly."""
