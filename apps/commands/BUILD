load("//tools:defs.bzl", "UNOPTIMIZED", "coppice_library")

package(default_visibility = ["//:apps_and_above"])

coppice_library(
    name = "commands",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    copts = UNOPTIMIZED,
    deps = [
        "//apps:extensions",
        "//apps:version",
        "//apps/options",
        "//apps/output",
        "//apps/report",
        "//apps/trainer",
        "//base:shell_quoted",
        "//data/formats:pack_writer",
        "//data/formats:test_copies",
        "//dist/launch",
        "//dist/postmortem",
        "//dist/postmortem:notes",
        "//dist/postmortem:report",
        "//dist/transport:nccl",
        "//tensor/conformance",
    ],
)
