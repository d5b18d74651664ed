load("//tools:defs.bzl", "coppice_library")

package(default_visibility = ["//:autograd_and_above"])

coppice_library(
    name = "autograd",
    srcs = glob(["**/*.cc"]),
    hdrs = glob(["**/*.h"]),
    deps = [
        "//tensor",
    ],
)
