load("//tools:defs.bzl", "UNOPTIMIZED", "coppice_library")

package(default_visibility = ["//dist:above_rendezvous"])

# How ranks learn their place, find each other, and tell each other from strangers.
coppice_library(
    name = "rendezvous",
    srcs = glob(
        ["*.cc"],
        exclude = ["socket.cc"],
    ),
    hdrs = glob(
        ["*.h"],
        exclude = ["socket.h"],
    ),
    copts = UNOPTIMIZED,
    deps = [
        ":socket",
        "//base",
        "//base:sha256",
        "//dist/system",
        "//third_party:crypto",
    ],
)

# Apart, because transfers go through it, and so it is optimised.
coppice_library(
    name = "socket",
    srcs = ["socket.cc"],
    hdrs = ["socket.h"],
    visibility = ["//visibility:private"],
    deps = ["//base"],
)
