load("//tools:defs.bzl", "UNOPTIMIZED", "coppice_library")

package(default_visibility = ["//:nn_and_above"])

coppice_library(
    name = "io",
    srcs = glob(["onnx*.cc"]),
    hdrs = glob(["onnx*.h"]),
    copts = UNOPTIMIZED,
    deps = [
        "//base:protobuf",
        "//nn",
    ],
)

# Apart from the rest, so that its fuzzer builds quickly.
coppice_library(
    name = "torch_file",
    srcs = [
        "torch_file.cc",
        "torch_settings.cc",
        "torch_types.cc",
        "zip_file.cc",
    ],
    hdrs = [
        "torch_file.h",
        "torch_settings.h",
        "torch_types.h",
        "zip_file.h",
    ],
    deps = [
        "//base:pickle",
        "//tensor",
        "//third_party:zip",
    ],
)
