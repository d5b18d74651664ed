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
        "//base:open_folder",
        "//base:sha256",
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
        "restarts.cc",
        "slurm.cc",
        "slurm.h",
    ],
    hdrs = [
        "cores.h",
        "exit_status.h",
        "launchers.h",
        "membership.h",
        "restarts.h",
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
        ":handshake",
        ":membership",
        ":socket",
        "//base",
    ],
)

# How ranks tell each other from strangers.
coppice_library(
    name = "handshake",
    srcs = [
        "handshake.cc",
        "peer_user.cc",
        "secret_file.cc",
    ],
    hdrs = [
        "handshake.h",
        "peer_user.h",
        "secret_file.h",
    ],
    copts = UNOPTIMIZED,
    visibility = ["//tests/dist:__pkg__"],
    deps = [
        ":membership",
        ":socket",
        "//base",
        "//third_party:crypto",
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
