load("//tools:defs.bzl", "coppice_library")

package(default_visibility = ["//dist:above_parallelism"])

# What DDP and FSDP share.
coppice_library(
    name = "parallelism",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    deps = [
        "//autograd",
        "//base",
        "//dist/collectives",
        "//nn",
        "//tensor",
    ],
)
