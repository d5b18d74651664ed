load("//tools:defs.bzl", "UNOPTIMIZED", "coppice_library")

package(default_visibility = ["//:apps_and_above"])

coppice_library(
    name = "job",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    copts = UNOPTIMIZED,
    deps = [
        "//apps/api",
        "//apps/tasks",
        "//apps/train",
        "//base",
        "//dist/transport",
    ],
)
