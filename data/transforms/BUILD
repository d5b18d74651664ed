load("//tools:defs.bzl", "coppice_library")

package(default_visibility = ["//:data_and_above"])

coppice_library(
    name = "transforms",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    copts = [
        "-O3",
        # A fused multiply-add would change pixels for those who build with -march=native.
        "-ffp-contract=off",
    ],
    deps = ["//tensor"],
)
