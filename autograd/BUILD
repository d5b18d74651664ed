load("//tools:defs.bzl", "coppice_library")

package(default_visibility = ["//:autograd_and_above"])

coppice_library(
    name = "autograd",
    srcs = [
        "checkpoint.cc",
        "engine.cc",
        "engine.h",
        "generator.cc",
        "leaf.cc",
        "modes.cc",
        "node.cc",
        "random_state.cc",
        "record_op.cc",
        "remake.cc",
        "variable.cc",
    ],
    hdrs = [
        "checkpoint.h",
        "generator.h",
        "hook.h",
        "leaf.h",
        "modes.h",
        "node.h",
        "random_state.h",
        "record_op.h",
        "remake.h",
        "saved_tensor.h",
        "variable.h",
    ],
    deps = ["//tensor"],
)
