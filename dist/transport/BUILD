load("//tools:cuda.bzl", "link_only")
load("//tools:defs.bzl", "coppice_library")

package(default_visibility = [
    "//dist:__subpackages__",
    "//tests/dist:__pkg__",
])

# What the ring is written against, and what it provides.
coppice_library(
    name = "transport",
    hdrs = [
        "collectives.h",
        "transport.h",
    ],
    deps = ["//tensor/backend"],
)

coppice_library(
    name = "control_channel",
    srcs = ["control_channel.cc"],
    hdrs = ["control_channel.h"],
    deps = [
        "//base",
        "//dist/launch:membership",
        "//dist/launch:rendezvous",
        "//dist/launch:socket",
        "//dist/postmortem:recorder",
    ],
)

coppice_library(
    name = "host_transports",
    srcs = [
        "host_transport.cc",
        "host_transport.h",
        "shared_memory.cc",
        "shared_segment.cc",
        "shared_segment.h",
        "tcp.cc",
    ],
    hdrs = [
        "shared_memory.h",
        "tcp.h",
    ],
    deps = [
        ":control_channel",
        ":transport",
        "//base",
        "//dist/launch:rendezvous",
        "//dist/launch:socket",
    ],
)

coppice_library(
    name = "link_speed",
    srcs = ["link_speed.cc"],
    hdrs = ["link_speed.h"],
    visibility = ["//:dist_and_above"],
    deps = [
        "//base",
        "//base:split",
    ],
)

coppice_library(
    name = "studied_transport",
    srcs = ["studied_transport.cc"],
    hdrs = ["studied_transport.h"],
    deps = [
        ":control_channel",
        ":link_speed",
        ":transport",
        "//tensor:trace",
    ],
)

coppice_library(
    name = "last_deadline",
    srcs = ["last_deadline.cc"],
    hdrs = ["last_deadline.h"],
    visibility = ["//tests:__subpackages__"],
    deps = [
        "//base",
        "//dist/launch:membership",
    ],
)

coppice_library(
    name = "choice",
    srcs = ["choice.cc"],
    hdrs = [
        "choice.h",
        "transport_kind.h",
    ],
    visibility = ["//:dist_and_above"],
    deps = [
        ":host_transports",
        ":mpi",
    ],
)

MPI_DEPS = [
    ":control_channel",
    ":transport",
    "//tensor",
]

# make_mpi_transport(): MPI under --config=mpi, and otherwise a refusal.
coppice_library(
    name = "mpi",
    hdrs = ["mpi_transport.h"],
    visibility = ["//:dist_and_above"],
    deps = MPI_DEPS + [":mpi_implementation"],
)

link_only(
    name = "mpi_implementation",
    deps = select({
        "//tools:with_mpi": [":mpi_transport"],
        "//conditions:default": [":without_mpi"],
    }),
)

coppice_library(
    name = "without_mpi",
    srcs = ["without_mpi.cc"],
    hdrs = ["mpi_transport.h"],
    visibility = ["//visibility:private"],
    deps = MPI_DEPS,
)

coppice_library(
    name = "mpi_transport",
    srcs = ["mpi_transport.cc"],
    hdrs = ["mpi_transport.h"],
    visibility = ["//visibility:private"],
    deps = MPI_DEPS + ["//third_party:mpi"],
)

NCCL_DEPS = [
    ":control_channel",
    ":transport",
    "//tensor",
]

# make_nccl_transport(): NCCL under --config=cuda, and otherwise a refusal.
coppice_library(
    name = "nccl",
    hdrs = ["nccl_transport.h"],
    visibility = ["//:dist_and_above"],
    deps = NCCL_DEPS + [":nccl_implementation"],
)

link_only(
    name = "nccl_implementation",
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
    hdrs = ["nccl_transport.h"],
    visibility = ["//visibility:private"],
    deps = NCCL_DEPS,
)

# It names no library, so that the tests can link it to a stand-in.
coppice_library(
    name = "nccl_transport",
    srcs = [
        "nccl_communicator.cc",
        "nccl_communicator.h",
        "nccl_transport.cc",
    ],
    hdrs = ["nccl_transport.h"],
    visibility = ["//tests/gpu:__pkg__"],
    deps = NCCL_DEPS + [
        ":last_deadline",
        "//tensor/cuda:interop",
        "//third_party:cuda_headers",
    ],
    alwayslink = True,
)
