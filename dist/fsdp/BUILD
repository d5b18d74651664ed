load("//tools:defs.bzl", "coppice_library")

package(default_visibility = ["//:apps_and_above"])

# Fully sharded data parallelism. Start at passes.h.
coppice_library(
    name = "fsdp",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    deps = [
        "//base",
        "//dist/collectives",
        "//dist/parallelism",
        "//nn",
        "//tensor",
    ],
)
