load("//tools:defs.bzl", "coppice_library")

package(default_visibility = ["//:autograd_and_above"])

FAMILIES = [
    "activation",
    "arithmetic",
    "attention",
    "comparison",
    "convolution",
    "dropout",
    "indexing",
    "layer_norm",
    "loss",
    "matmul",
    "normalization",
    "pooling",
    "reduction",
    "shaping",
]

coppice_library(
    name = "ops",
    srcs = [family + ".cc" for family in FAMILIES] + [
        "internal.cc",
        "internal.h",
        "pooled_moments.cc",
        "pooled_moments.h",
    ],
    hdrs = [family + ".h" for family in FAMILIES] + [
        "axis.h",
        "operand.h",
        "ops.h",
        "size2d.h",
        "sync_batch_norm.h",
    ],
    deps = ["//autograd"],
)
