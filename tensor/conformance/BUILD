load("//tools:defs.bzl", "coppice_library")

package(default_visibility = ["//:tensor_and_above"])

coppice_library(
    name = "conformance",
    srcs = glob(
        [
            "*.cc",
            "*.h",
        ],
        exclude = ["conformance.h"],
    ),
    hdrs = ["conformance.h"],
    deps = ["//tensor/reference"],
)
