"""Getting a kernel's machine code: targets, digests and the cache. `runtime.jit` does the compiling."""
