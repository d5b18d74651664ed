load("//tools:defs.bzl", "coppice_library")

package(default_visibility = ["//:dist_and_above"])

coppice_library(
    name = "flat_layout",
    hdrs = ["flat_layout.h"],
    visibility = ["//tests/dist:__pkg__"],
    deps = ["//base:range"],
)

coppice_library(
    name = "fsdp",
    srcs = [
        "fsdp.cc",
        "gatherer.cc",
        "gatherer.h",
        "passes.cc",
        "passes.h",
        "unit.cc",
        "unit.h",
        "whole_tensors.cc",
        "wrapping.cc",
        "wrapping.h",
    ],
    hdrs = [
        "fsdp.h",
        "fsdp_options.h",
        "whole_tensors.h",
    ],
    deps = [
        ":flat_layout",
        "//dist:process_group",
        "//dist/parallelism",
        "//nn:module",
        "//tensor:safetensors",
    ],
)
