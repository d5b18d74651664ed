load("//tools:defs.bzl", "coppice_library")

package(default_visibility = ["//:tensor_and_above"])

# What a device must implement.
coppice_library(
    name = "backend",
    hdrs = [
        "backend.h",
        "convolution.h",
        "device.h",
        "elementwise.h",
        "indexing.h",
        "layer_norm.h",
        "matmul.h",
        "normalization.h",
        "optimizer.h",
        "pooling.h",
        "reduction.h",
        "stream.h",
        "view.h",
    ],
    deps = ["//tensor:types"],
)

# What the back ends share.
coppice_library(
    name = "kernel_support",
    srcs = ["loop_nest.cc"],
    hdrs = [
        "bell_curve.h",
        "loop_nest.h",
        "scalar_math.h",
        "update_rules.h",
    ],
    deps = [":backend"],
)

coppice_library(
    name = "host_device",
    srcs = [
        "host_device.cc",
        "worker_queue.cc",
        "worker_queue.h",
    ],
    hdrs = ["host_device.h"],
    deps = [":backend"],
)
