load("//tools:defs.bzl", "coppice_library")

package(default_visibility = ["//:dist_and_above"])

coppice_library(
    name = "ddp",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    deps = [
        "//dist:process_group",
        "//dist:sync_batch_norm",
        "//dist/parallelism",
        "//nn:module",
        "//tensor:trace",
    ],
)
