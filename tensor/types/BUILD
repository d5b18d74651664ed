load("//tools:defs.bzl", "coppice_library")

package(default_visibility = ["//:tensor_and_above"])

# What tensors and kernels both use: shapes, dtypes and random numbers.
coppice_library(
    name = "types",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    deps = ["//base"],
)
