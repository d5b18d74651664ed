load("//tools:defs.bzl", "UNOPTIMIZED", "coppice_library")

package(default_visibility = ["//dist:above_system"])

# This process and its machine: identity, environment, limits and exit statuses.
coppice_library(
    name = "system",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    copts = UNOPTIMIZED,
    deps = [
        "//base",
    ],
)
