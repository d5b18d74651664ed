load("//tools:defs.bzl", "coppice_library")

package(default_visibility = ["//:nn_and_above"])

coppice_library(
    name = "layers",
    srcs = [
        "attention.cc",
        "batch_norm.cc",
        "conv2d.cc",
        "linear.cc",
    ],
    hdrs = [
        "activation.h",
        "attention.h",
        "batch_norm.h",
        "conv2d.h",
        "dropout.h",
        "embedding.h",
        "flatten.h",
        "layer_norm.h",
        "layers.h",
        "linear.h",
        "pooling.h",
        "sequential.h",
    ],
    deps = [
        "//autograd/ops",
        "//nn:module",
    ],
)
