load("//tools:defs.bzl", "coppice_library")

package(default_visibility = ["//:dist_and_above"])

# Starting ranks, and what each learns when it starts.
coppice_library(
    name = "launch",
    srcs = [
        "cores.cc",
        "exit_status.cc",
        "membership.cc",
        "rank_process.cc",
        "rank_process.h",
        "supervisor.cc",
    ],
    hdrs = [
        "cores.h",
        "exit_status.h",
        "membership.h",
        "supervisor.h",
    ],
    deps = [
        ":socket",
        "//base",
    ],
)

coppice_library(
    name = "rendezvous",
    srcs = ["rendezvous.cc"],
    hdrs = ["rendezvous.h"],
    visibility = ["//dist:__subpackages__"],
    deps = [
        ":launch",
        ":socket",
        "//base",
    ],
)

coppice_library(
    name = "socket",
    srcs = ["socket.cc"],
    hdrs = ["socket.h"],
    visibility = [
        "//dist:__subpackages__",
        "//tests/dist:__pkg__",
    ],
    deps = ["//base"],
)
