"""Compiles CUDA sources with the host's C++ compiler, to run on the stand-in."""

load("//tools:defs.bzl", "coppice_library")

# Kernel threads change stacks behind ThreadSanitizer's back, so it must not trace code that runs
# on them. It loses little: they run one at a time, under the stand-in's lock.
FIBER_COPTS = ["-fno-sanitize=thread"]

_KERNEL_COPTS = FIBER_COPTS + [
    # A misaligned access faults on a device, so it traps here.
    "-fsanitize=alignment",
    "-fsanitize-undefined-trap-on-error",
    # Kernels read arrays through vector types, which nvcc allows.
    "-fno-strict-aliasing",
    # __shared__ variables are thread-local, and should cost no call to reach.
    "-ftls-model=initial-exec",
    "-Wno-unknown-pragmas",
]

def _shimmed_sources_impl(ctx):
    outputs = []
    for source in ctx.files.srcs:
        if source.extension != "cu":
            continue
        output = ctx.actions.declare_file("%s/%s.cc" % (ctx.label.name, source.short_path))
        ctx.actions.write(
            output,
            '#include "tests/cuda_stand_in/kernel_shim.h"\n#include "%s"\n' % source.short_path,
        )
        outputs.append(output)
    return [DefaultInfo(files = depset(outputs))]

_shimmed_sources = rule(
    implementation = _shimmed_sources_impl,
    attrs = {"srcs": attr.label_list(allow_files = True)},
)

def stand_in_kernels(name, srcs, deps = [], copts = [], **kwargs):
    """A library of kernels that run on the stand-in.

    Args:
      name: The library's name.
      srcs: .cu files and their private headers, or filegroups of them.
      deps: What they include. Nothing here may link the real CUDA libraries.
      copts: More compiler options.
      **kwargs: Passed on to cc_library.
    """
    _shimmed_sources(name = name + "_shimmed", srcs = srcs, testonly = True)
    coppice_library(
        name = name,
        testonly = True,
        srcs = [name + "_shimmed"],
        textual_hdrs = srcs,
        copts = _KERNEL_COPTS + copts,
        linkstatic = True,
        deps = deps + ["//tests/cuda_stand_in:kernel_shim"],
        **kwargs
    )
