load("//tools:defs.bzl", "UNOPTIMIZED", "coppice_library")

package(default_visibility = ["//:apps_and_above"])

coppice_library(
    name = "commands",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    copts = UNOPTIMIZED,
    deps = [
        "//apps/job",
        "//apps/pruning",
        "//apps/tasks",
        "//data/formats:pack_writer",
        "//dist/postmortem:report",
        "//tensor/conformance",
    ],
)
