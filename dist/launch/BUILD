load("//tools:defs.bzl", "UNOPTIMIZED", "coppice_library")

package(default_visibility = ["//:dist_and_above"])

# Starting and watching ranks.
coppice_library(
    name = "launch",
    srcs = [
        "attempt.cc",
        "attempt.h",
        "nodes.cc",
        "nodes.h",
        "outlet.cc",
        "outlet.h",
        "rank_process.cc",
        "rank_process.h",
        "relay.cc",
        "relay.h",
        "signal_queue.cc",
        "signal_queue.h",
        "supervisor.cc",
        "verdict.cc",
        "verdict.h",
    ],
    hdrs = ["supervisor.h"],
    copts = UNOPTIMIZED,
    deps = [
        ":membership",
        ":rendezvous",
        ":socket",
        "//base",
        "//dist/postmortem:report",
    ],
)

# What a rank learns when it starts, and says when it ends.
coppice_library(
    name = "membership",
    srcs = [
        "cores.cc",
        "exit_status.cc",
        "launchers.cc",
        "membership.cc",
    ],
    hdrs = [
        "cores.h",
        "exit_status.h",
        "launchers.h",
        "membership.h",
        "variables.h",
    ],
    copts = UNOPTIMIZED,
    deps = [
        ":socket",
        "//base",
        "//base:sha256",
        "//base:split",
    ],
)

coppice_library(
    name = "rendezvous",
    srcs = [
        "reception.cc",
        "reception.h",
        "rendezvous.cc",
    ],
    hdrs = ["rendezvous.h"],
    copts = UNOPTIMIZED,
    visibility = ["//dist:__subpackages__"],
    deps = [
        ":membership",
        ":socket",
        "//base",
    ],
)

coppice_library(
    name = "socket",
    srcs = [
        "interfaces.cc",
        "socket.cc",
    ],
    hdrs = [
        "interfaces.h",
        "socket.h",
    ],
    visibility = [
        "//dist:__subpackages__",
        "//tests:__subpackages__",
    ],
    deps = ["//base"],
)
