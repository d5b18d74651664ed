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
        "//data/formats",
        "//dist/diagnostics",
        "//nn/io",
        "//nn/io:torch_file",
        "//tensor/conformance",
    ],
)
