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
    name = "shard_sum",
    srcs = [
        "shard_sum.cc",
        "shard_tree.cc",
        "tree_sum.cc",
    ],
    hdrs = [
        "shard_sum.h",
        "shard_tree.h",
        "tree_sum.h",
    ],
    visibility = ["//tests/dist:__pkg__"],
    deps = [
        ":process_group",
        "//base:range",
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

coppice_library(
    name = "buffer_mean",
    srcs = ["buffer_mean.cc"],
    hdrs = ["buffer_mean.h"],
    visibility = ["//dist/fsdp:__pkg__"],
    deps = [
        ":shard_sum",
        "//autograd/ops",
        "//nn:module",
    ],
)

coppice_library(
    name = "data_parallel",
    srcs = [
        "bucket_set.cc",
        "bucket_set.h",
        "communication_hook.cc",
        "data_parallel.cc",
        "gradient_bucket.cc",
        "gradient_bucket.h",
        "live_packing.cc",
        "live_packing.h",
        "mask_digest.cc",
        "replica.cc",
        "shard_generators.cc",
        "step_check.cc",
    ],
    hdrs = [
        "communication_hook.h",
        "data_parallel.h",
        "mask_digest.h",
        "replica.h",
        "shard_generators.h",
        "step_check.h",
    ],
    deps = [
        ":buffer_mean",
        ":process_group",
        ":shard_sum",
        ":sync_batch_norm",
        "//autograd/ops",
        "//base:range",
        "//nn:module",
        "//tensor:trace",
    ],
)
