load("//tools:defs.bzl", "UNOPTIMIZED", "coppice_library")
load(":defs.bzl", "fuzz_target")

package(default_testonly = True)

coppice_library(
    name = "fuzz_target",
    srcs = ["fuzz_target.cc"],
    hdrs = ["fuzz_target.h"],
    deps = ["//data"],
)

coppice_library(
    name = "replay",
    srcs = ["replay.cc"],
    copts = UNOPTIMIZED,
    deps = [
        ":fuzz_target",
        "//tensor/types",
        "//third_party:gtest",
    ],
    alwayslink = True,
)

coppice_library(
    name = "fuzzer_entry",
    srcs = ["fuzzer_entry.cc"],
    deps = [":fuzz_target"],
    alwayslink = True,
)

fuzz_target(
    name = "checkpoint",
    deps = [
        "//apps/run:checkpoint_format",
        "//tensor/reference",
    ],
)

fuzz_target(
    name = "cifar",
    deps = [
        "//data/formats",
        "//tests/data/formats:samples",
    ],
)

fuzz_target(
    name = "idx",
    deps = [
        "//data/formats",
        "//tests/data/formats:samples",
    ],
)

fuzz_target(
    name = "image",
    deps = [
        "//data/formats",
        "//tests/data/formats:samples",
    ],
)

fuzz_target(
    name = "labels",
    deps = [
        "//data/formats",
        "//tests/data/formats:samples",
    ],
)

fuzz_target(
    name = "pack",
    deps = [
        "//data/formats",
        "//tests/data/formats:samples",
    ],
)

fuzz_target(
    name = "safetensors",
    deps = [
        "//tensor",
        "//tensor/reference",
    ],
)

fuzz_target(
    name = "torch",
    data = ["//tests/fixtures:checkpoints"],
    deps = [
        "//nn/io:torch_file",
        "//tensor/reference",
    ],
)
