load("//tools:defs.bzl", "coppice_library")

package(default_visibility = ["//:nn_and_above"])

coppice_library(
    name = "prune",
    srcs = [
        "masks.cc",
        "select_smallest.cc",
    ],
    hdrs = [
        "masks.h",
        "select_smallest.h",
    ],
    deps = [
        "//nn:module",
        "//nn:rank_sum",
    ],
)
