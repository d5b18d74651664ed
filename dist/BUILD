load("//tools:defs.bzl", "coppice_library")

package(default_visibility = ["//:dist_and_above"])

coppice_library(
    name = "ring",
    srcs = [
        "doubling.cc",
        "doubling.h",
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
        "connection.cc",
        "connection.h",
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
        "//dist/postmortem:notes",
        "//dist/transport",
        "//dist/transport:choice",
        "//dist/transport:control_channel",
        "//dist/transport:link_speed",
        "//dist/transport:nccl",
        "//dist/transport:studied_transport",
        "//nn:rank_sum",
        "//tensor",
    ],
)

coppice_library(
    name = "sync_batch_norm",
    srcs = ["sync_batch_norm.cc"],
    hdrs = ["sync_batch_norm.h"],
    deps = [
        ":process_group",
        "//nn/layers",
    ],
)
