load("//tools:defs.bzl", "coppice_library")

package(default_visibility = ["//:nn_and_above"])

coppice_library(
    name = "module",
    srcs = [
        "blocks.cc",
        "initializer.cc",
        "module.cc",
        "parameter.cc",
    ],
    hdrs = [
        "blocks.h",
        "initializer.h",
        "module.h",
        "parameter.h",
    ],
    deps = [
        "//autograd",
        "//base:range",
    ],
)

coppice_library(
    name = "rank_sum",
    hdrs = ["rank_sum.h"],
    deps = ["//tensor"],
)
