load("//tools:defs.bzl", "coppice_library")

package(default_visibility = ["//:apps_and_above"])

coppice_library(
    name = "train",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    deps = [
        "//apps/monitor",
        "//autograd",
        "//dist/ddp",
        "//dist/fsdp",
        "//dist/methods",
        "//dist/parallelism",
        "//dist/transport",
        "//nn",
        "//tensor/cuda",
    ],
)
