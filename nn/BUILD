load("//tools:defs.bzl", "coppice_library")

package(default_visibility = ["//:nn_and_above"])

coppice_library(
    name = "module",
    srcs = [
        "blocks.cc",
        "initializer.cc",
        "module.cc",
        "parameter.cc",
        "slices.cc",
    ],
    hdrs = [
        "blocks.h",
        "initializer.h",
        "module.h",
        "parameter.h",
        "slices.h",
    ],
    deps = [
        ":rank_sum",
        "//autograd",
        "//base:range",
    ],
)

coppice_library(
    name = "rank_sum",
    hdrs = ["rank_sum.h"],
    deps = ["//tensor"],
)
