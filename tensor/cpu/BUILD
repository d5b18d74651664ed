load("//tools:defs.bzl", "coppice_library")

INSTRUCTION_SETS = {
    "sse2": ["-DCOPPICE_LANES=4"],
    "avx2": [
        "-DCOPPICE_LANES=8",
        "-mavx2",
        "-mfma",
    ],
    "avx512": [
        "-DCOPPICE_LANES=16",
        "-mavx512f",
        "-mavx512bw",
        "-mavx512dq",
        "-mavx512vl",
        "-mfma",
        "-mprefer-vector-width=512",
    ],
}

# Each folder's loops.cc is compiled once for each instruction set, and nothing else is.
LOOPS = glob(["*/loops.cc"])

LOOP_HEADERS = glob(["*/loops.h"]) + [
    "kernels/images.h",
    "kernels/lookahead.h",
    "kernels/vector.h",
]

[
    coppice_library(
        name = "loops_" + name,
        srcs = LOOPS,
        hdrs = LOOP_HEADERS,
        copts = flags + [
            "-DCOPPICE_ISA=" + name,
            "-O3",
            "-fopenmp-simd",
            # Neither changes a result. They let sqrt and comparisons be vectorised.
            "-fno-math-errno",
            "-fno-trapping-math",
        ],
        deps = [
            "//tensor/backend",
        ],
    )
    for name, flags in INSTRUCTION_SETS.items()
]

coppice_library(
    name = "cpu",
    srcs = glob(
        [
            "**/*.cc",
            "*/*.h",
        ],
        exclude = LOOPS + LOOP_HEADERS,
    ),
    hdrs = ["cpu_device.h"],
    visibility = ["//:tensor_and_above"],
    deps = [
        "//tensor/reference",
        "//third_party:onednn",
    ] + [":loops_" + name for name in INSTRUCTION_SETS],
)
