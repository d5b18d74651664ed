load("//tools:defs.bzl", "coppice_library")

package(default_visibility = ["//:nn_and_above"])

coppice_library(
    name = "optim",
    srcs = [
        "adam.cc",
        "optimizer.cc",
        "schedule.cc",
        "sgd.cc",
    ],
    hdrs = [
        "adam.h",
        "optimizer.h",
        "schedule.h",
        "sgd.h",
    ],
    deps = ["//nn:module"],
)
