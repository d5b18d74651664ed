load("//tools:defs.bzl", "coppice_library")

package(default_visibility = ["//dist:above_collectives"])

# The process group, and the algorithms of its collectives.
coppice_library(
    name = "collectives",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    deps = [
        "//autograd",
        "//base",
        "//dist/rendezvous",
        "//dist/system",
        "//dist/transport",
        "//tensor",
    ],
)
