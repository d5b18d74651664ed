load("//tools:defs.bzl", "coppice_library")

package(default_visibility = ["//:tensor_and_above"])

coppice_library(
    name = "conformance",
    srcs = [
        "cases.h",
        "conformance.cc",
        "convolution.cc",
        "elementwise.cc",
        "indexing.cc",
        "layer_norm.cc",
        "matmul.cc",
        "normalization.cc",
        "operand.cc",
        "operand.h",
        "optimizer.cc",
        "pooling.cc",
        "pruning.cc",
        "pruning.h",
        "reduction.cc",
        "tolerance.cc",
        "tolerance.h",
        "trial.cc",
        "trial.h",
    ],
    hdrs = ["conformance.h"],
    deps = [
        "//tensor",
        "//tensor/reference",
        "//tensor/reference:elements",
    ],
)
