load("//tools:cuda.bzl", "link_only")
load("//tools:defs.bzl", "coppice_library")

package(default_visibility = ["//dist:above_transport"])

# Moves bytes between ranks: shared memory, TCP, and MPI and NCCL where they are built in.
coppice_library(
    name = "transport",
    srcs = ["choice.cc"],
    hdrs = ["choice.h"],
    deps = [
        ":core",
        ":mpi",
        ":nccl",
    ],
)

coppice_library(
    name = "core",
    srcs = [
        "control_agreement.cc",
        "control_channel.cc",
        "host_transport.cc",
        "options.cc",
        "shared_memory.cc",
        "tcp.cc",
        "team.cc",
        "transfers.cc",
    ],
    hdrs = glob(
        ["*.h"],
        exclude = ["choice.h"],
    ),
    visibility = ["//visibility:private"],
    deps = [
        "//base",
        "//dist/rendezvous",
        "//dist/system",
        "//tensor",
        "//tensor/backend",
    ],
)

# MPI under --config=mpi, and otherwise a refusal.
link_only(
    name = "mpi",
    visibility = ["//visibility:private"],
    deps = select({
        "//tools:with_mpi": [":mpi_transport"],
        "//conditions:default": [":without_mpi"],
    }),
)

coppice_library(
    name = "without_mpi",
    srcs = ["without_mpi.cc"],
    visibility = ["//visibility:private"],
    deps = [":core"],
)

coppice_library(
    name = "mpi_transport",
    srcs = ["mpi_transport.cc"],
    visibility = ["//visibility:private"],
    deps = [
        ":core",
        "//third_party:mpi",
    ],
)

# NCCL under --config=cuda, and otherwise a refusal.
link_only(
    name = "nccl",
    visibility = ["//visibility:private"],
    deps = select({
        "//tools:with_cuda": [
            ":nccl_transport",
            "//tensor/cuda",
        ],
        "//conditions:default": [":without_nccl"],
    }),
)

coppice_library(
    name = "without_nccl",
    srcs = ["without_nccl.cc"],
    visibility = ["//visibility:private"],
    deps = [":core"],
)

# It names no library, so that the tests can link it to a stand-in.
coppice_library(
    name = "nccl_transport",
    srcs = ["nccl_transport.cc"],
    visibility = ["//tests/gpu:__pkg__"],
    deps = [
        ":core",
        "//tensor/cuda:interop",
        "//third_party:cuda_headers",
    ],
    alwayslink = True,
)
