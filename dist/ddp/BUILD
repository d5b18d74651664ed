load("//tools:defs.bzl", "coppice_library")

package(default_visibility = ["//:apps_and_above"])

# Distributed data parallelism. Start at reducer.h.
coppice_library(
    name = "ddp",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    deps = [
        "//dist/collectives",
        "//dist/parallelism",
        "//nn",
        "//tensor",
    ],
)
