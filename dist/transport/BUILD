load("//tools:defs.bzl", "coppice_library")

package(default_visibility = [
    "//dist:__subpackages__",
    "//tests/dist:__pkg__",
])

# What the ring is written against.
coppice_library(
    name = "transport",
    hdrs = ["transport.h"],
    deps = ["//tensor/backend"],
)

coppice_library(
    name = "control_channel",
    srcs = ["control_channel.cc"],
    hdrs = ["control_channel.h"],
    deps = [
        "//base",
        "//dist/launch",
        "//dist/launch:rendezvous",
        "//dist/launch:socket",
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
