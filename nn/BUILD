load("//tools:defs.bzl", "coppice_library")

package(default_visibility = ["//:nn_and_above"])

coppice_library(
    name = "module",
    srcs = [
        "initializer.cc",
        "module.cc",
        "parameter.cc",
    ],
    hdrs = [
        "initializer.h",
        "module.h",
        "parameter.h",
    ],
    deps = ["//autograd"],
)

coppice_library(
    name = "rank_sum",
    hdrs = ["rank_sum.h"],
)
