load("//tools:defs.bzl", "coppice_library")

package(default_visibility = ["//:tensor_and_above"])

coppice_library(
    name = "reference",
    srcs = [
        "convolution.cc",
        "elementwise.cc",
        "families.h",
        "indexing.cc",
        "layer_norm.cc",
        "matmul.cc",
        "normalization.cc",
        "optimizer.cc",
        "pooling.cc",
        "reduction.cc",
        "reference.cc",
        "table.cc",
        "table.h",
        "windows.h",
    ],
    hdrs = ["reference.h"],
    deps = [
        ":elements",
        "//tensor",
        "//tensor/backend",
        "//tensor/backend:host_device",
        "//tensor/backend:kernel_support",
        "//third_party:eigen",
    ],
)

coppice_library(
    name = "elements",
    srcs = ["elements.cc"],
    hdrs = ["elements.h"],
    visibility = ["//tensor/conformance:__pkg__"],
    deps = ["//tensor/backend"],
)
