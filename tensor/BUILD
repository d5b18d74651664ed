load("//tools:defs.bzl", "coppice_library")

package(default_visibility = ["//:tensor_and_above"])

coppice_library(
    name = "tensor",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    deps = [
        "//tensor/backend",
        "//third_party:json",
    ],
)
