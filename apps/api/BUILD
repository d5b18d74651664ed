load("//tools:defs.bzl", "coppice_library")

package(default_visibility = ["//:apps_and_above"])

coppice_library(
    name = "api",
    hdrs = glob(["*.h"]),
    deps = [
        "//data",
        "//nn",
        "//nn/prune",
    ],
)
