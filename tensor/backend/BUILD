load("//tools:defs.bzl", "coppice_library")

package(default_visibility = ["//:tensor_and_above"])

# What a device must implement, and what the back ends share.
coppice_library(
    name = "backend",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    deps = ["//tensor/types"],
)
