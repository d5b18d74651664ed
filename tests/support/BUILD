load("//tools:defs.bzl", "UNOPTIMIZED", "coppice_library")

package(
    default_testonly = True,
    default_visibility = ["//tests:__subpackages__"],
)

coppice_library(
    name = "support",
    srcs = ["support.cc"],
    hdrs = ["support.h"],
    deps = [
        "//tensor",
        "//third_party:gtest",
    ],
)

coppice_library(
    name = "program",
    srcs = ["program.cc"],
    hdrs = ["program.h"],
    copts = UNOPTIMIZED,
    deps = [
        ":support",
        "//base",
    ],
)
