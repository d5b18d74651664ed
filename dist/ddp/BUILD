load("//tools:defs.bzl", "coppice_library")

package(default_visibility = ["//dist:above_ddp"])

# Distributed data parallelism. Start at reducer.h.
coppice_library(
    name = "ddp",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    deps = [
        "//autograd",
        "//dist/collectives",
        "//dist/parallelism",
        "//nn",
        "//tensor",
    ],
)
