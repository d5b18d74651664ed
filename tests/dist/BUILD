load("//tools:defs.bzl", "coppice_binary", "coppice_library", "coppice_test")

package(default_testonly = True)

coppice_library(
    name = "run_ranks",
    srcs = ["run_ranks.cc"],
    hdrs = ["run_ranks.h"],
    visibility = ["//tests:__subpackages__"],
    deps = [
        "//dist:process_group",
        "//tensor/reference",
        "//third_party:gtest",
    ],
)

coppice_test(
    name = "process_group_test",
    srcs = [
        "collectives_test.cc",
        "failures_test.cc",
    ],
    deps = [
        ":run_ranks",
        "//dist:ring",
        "//dist/launch:socket",
        "//dist/transport:host_transports",
    ],
)

coppice_test(
    name = "data_parallel_test",
    deps = [
        ":run_ranks",
        "//dist:data_parallel",
        "//nn/layers",
        "//nn/optim",
    ],
)

coppice_binary(
    name = "sample_job",
    srcs = ["sample_job.cc"],
    deps = [
        "//dist:process_group",
        "//dist/launch",
        "//tensor/reference",
    ],
)

coppice_test(
    name = "launch_test",
    srcs = [
        "launch_cluster_test.cc",
        "launch_test.cc",
    ],
    data = [":sample_job"],
    deps = [
        ":run_ranks",
        "//dist/launch",
        "//dist/launch:socket",
    ],
)

coppice_test(
    name = "launch_command_test",
    data = ["//apps:coppice"],
    deps = [
        "//dist/launch:membership",
        "//dist/launch:socket",
        "//tests/apps:program",
    ],
)

coppice_test(
    name = "same_bits_test",
    deps = [
        ":run_ranks",
        "//dist:data_parallel",
        "//nn/models",
        "//nn/optim",
        "//tensor/cpu",
    ],
)
