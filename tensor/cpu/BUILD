load("//tools:defs.bzl", "coppice_library")

INSTRUCTION_SETS = {
    "sse2": [],
    "avx2": [
        "-mavx2",
        "-mfma",
    ],
    "avx512": [
        "-mavx512f",
        "-mavx512bw",
        "-mavx512dq",
        "-mavx512vl",
        "-mfma",
        "-mprefer-vector-width=512",
    ],
}

[
    coppice_library(
        name = "loops_" + name,
        srcs = [
            "loops.cc",
            "row_loops.cc",
        ],
        hdrs = [
            "loops.h",
            "row_loops.h",
        ],
        copts = flags + [
            "-DCOPPICE_ISA=" + name,
            "-O3",
            "-fopenmp-simd",
            # Neither changes a result. They let sqrt and comparisons be vectorised.
            "-fno-math-errno",
            "-fno-trapping-math",
        ],
        deps = ["//tensor/backend:kernel_support"],
    )
    for name, flags in INSTRUCTION_SETS.items()
]

coppice_library(
    name = "cpu",
    srcs = [
        "column_walk.cc",
        "column_walk.h",
        "context.h",
        "conv_tiling.cc",
        "conv_tiling.h",
        "convolution.cc",
        "cpu_device.cc",
        "elementwise.cc",
        "families.h",
        "float_rows.h",
        "float_run.cc",
        "float_run.h",
        "indexing.cc",
        "layer_norm.cc",
        "matmul.cc",
        "normalization.cc",
        "onednn.cc",
        "onednn.h",
        "optimizer.cc",
        "pooling.cc",
        "reduction.cc",
        "scratch.cc",
        "scratch.h",
        "thread_pool.cc",
        "thread_pool.h",
    ],
    hdrs = ["cpu_device.h"],
    visibility = ["//:tensor_and_above"],
    deps = [
        "//tensor",
        "//tensor/backend:host_device",
        "//tensor/backend:kernel_support",
        "//tensor/reference",
        "//third_party:onednn",
    ] + [":loops_" + name for name in INSTRUCTION_SETS],
)
