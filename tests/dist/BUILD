load("//tools:defs.bzl", "UNOPTIMIZED", "coppice_binary", "coppice_library", "coppice_test")

package(default_testonly = True)

coppice_library(
    name = "run_ranks",
    srcs = ["run_ranks.cc"],
    hdrs = ["run_ranks.h"],
    visibility = ["//tests:__subpackages__"],
    deps = [
        "//dist/collectives",
        "//tensor/reference",
        "//third_party:gtest",
    ],
)

coppice_library(
    name = "group_cases",
    srcs = ["group_cases.cc"],
    hdrs = ["group_cases.h"],
    copts = UNOPTIMIZED,
    visibility = ["//tests/gpu:__pkg__"],
    deps = ["//dist/collectives"],
)

coppice_test(
    name = "process_group_test",
    srcs = [
        "collectives_test.cc",
        "failures_test.cc",
        "groups_test.cc",
        "layouts_test.cc",
    ],
    deps = [
        ":group_cases",
        ":run_ranks",
        "//dist/collectives",
        "//dist/parallelism",
        "//dist/rendezvous",
        "//dist/transport",
    ],
)

coppice_test(
    name = "data_parallel_test",
    srcs = [
        "data_parallel_modes_test.cc",
        "data_parallel_test.cc",
        "fixed_order_sum_test.cc",
        "heads.h",
        "sync_batch_norm_test.cc",
    ],
    deps = [
        ":run_ranks",
        ":whole_batch",
        "//autograd",
        "//dist/ddp",
        "//dist/parallelism",
        "//nn",
        "//tensor/cpu",
    ],
)

coppice_library(
    name = "whole_batch",
    srcs = ["whole_batch.cc"],
    hdrs = ["whole_batch.h"],
    copts = UNOPTIMIZED,
    visibility = ["//tests/gpu:__pkg__"],
    deps = [
        "//dist/ddp",
        "//nn",
        "//tests/support",
    ],
)

coppice_binary(
    name = "sample_job",
    srcs = ["sample_job.cc"],
    deps = [
        ":group_cases",
        "//dist/collectives",
        "//dist/launch",
        "//tensor/reference",
    ],
)

coppice_test(
    name = "launch_test",
    srcs = [
        "launch_cluster_test.cc",
        "launch_secret_test.cc",
        "launch_test.cc",
        "launcher_variables.h",
    ],
    data = [":sample_job"],
    deps = [
        ":run_ranks",
        "//dist/launch",
        "//dist/rendezvous",
    ],
)

coppice_test(
    name = "launch_devices_test",
    srcs = [
        "launch_devices_test.cc",
        "launcher_variables.h",
    ],
    deps = [
        "//apps/train",
        "//dist/rendezvous",
    ],
)

coppice_test(
    name = "launch_command_test",
    data = ["//apps:coppice"],
    deps = [
        "//dist/rendezvous",
        "//tests/support:program",
    ],
)

coppice_test(
    name = "same_bits_test",
    deps = [
        ":run_ranks",
        "//dist/ddp",
        "//nn",
        "//tensor/cpu",
    ],
)

coppice_library(
    name = "fsdp_cases",
    testonly = True,
    srcs = ["fsdp_cases.cc"],
    hdrs = ["fsdp_cases.h"],
    copts = UNOPTIMIZED,
    visibility = ["//tests/gpu:__pkg__"],
    deps = [
        "//dist/fsdp",
        "//nn",
        "//nn/prune",
        "//tensor/cpu",
        "//tests/support",
    ],
)

coppice_test(
    name = "fsdp_test",
    deps = [
        ":fsdp_cases",
        ":run_ranks",
        "//dist/ddp",
        "//dist/fsdp",
    ],
)

coppice_test(
    name = "trace_test",
    srcs = [
        "heads.h",
        "trace_test.cc",
    ],
    deps = [
        ":run_ranks",
        "//autograd",
        "//dist/ddp",
        "//dist/diagnostics",
        "//tensor",
        "//third_party:json",
    ],
)

coppice_library(
    name = "live_traffic",
    srcs = ["live_traffic.cc"],
    hdrs = ["live_traffic.h"],
    copts = UNOPTIMIZED,
    visibility = ["//tests/gpu:__pkg__"],
    deps = [
        "//autograd",
        "//dist/ddp",
        "//tensor",
        "//tests/support",
    ],
)

coppice_test(
    name = "live_traffic_test",
    srcs = [
        "heads.h",
        "live_traffic_test.cc",
    ],
    deps = [
        ":live_traffic",
        ":run_ranks",
        "//tensor/cpu",
    ],
)

coppice_test(
    name = "own_loop_test",
    deps = [
        ":run_ranks",
        "//dist/ddp",
        "//dist/fsdp",
        "//nn",
        "//nn/prune",
    ],
)

coppice_library(
    name = "method_cases",
    srcs = ["method_cases.cc"],
    hdrs = ["method_cases.h"],
    copts = UNOPTIMIZED,
    visibility = ["//tests/gpu:__pkg__"],
    deps = [
        "//dist/methods",
        "//tests/fixtures",
        "//tests/support",
    ],
)

coppice_test(
    name = "methods_test",
    srcs = [
        "heads.h",
        "methods_test.cc",
    ],
    deps = [
        ":method_cases",
        ":run_ranks",
        "//tensor/cpu",
    ],
)
