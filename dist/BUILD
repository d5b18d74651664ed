load("//tools:defs.bzl", "coppice_library")

package(default_visibility = ["//:dist_and_above"])

coppice_library(
    name = "ring",
    srcs = [
        "ring.cc",
        "ring_plan.cc",
    ],
    hdrs = [
        "ring.h",
        "ring_plan.h",
    ],
    visibility = ["//tests/dist:__pkg__"],
    deps = [
        "//base:range",
        "//dist/transport",
        "//tensor",
    ],
)

coppice_library(
    name = "process_group",
    srcs = [
        "agreement.cc",
        "group_sum.cc",
        "process_group.cc",
    ],
    hdrs = [
        "agreement.h",
        "group_sum.h",
        "process_group.h",
    ],
    deps = [
        ":ring",
        "//dist/launch",
        "//dist/launch:rendezvous",
        "//dist/transport:choice",
        "//dist/transport:control_channel",
        "//dist/transport:nccl",
        "//nn:rank_sum",
        "//tensor",
    ],
)

coppice_library(
    name = "data_parallel",
    srcs = [
        "data_parallel.cc",
        "gradient_bucket.cc",
        "replica.cc",
        "replica.h",
    ],
    hdrs = [
        "data_parallel.h",
        "gradient_bucket.h",
    ],
    deps = [
        ":process_group",
        "//nn:module",
    ],
)
