load("//tools:defs.bzl", "UNOPTIMIZED", "coppice_library")

package(default_visibility = ["//:apps_and_above"])

# Starts, watches and restarts ranks, as torchrun does.
coppice_library(
    name = "launch",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    copts = UNOPTIMIZED,
    deps = [
        "//base",
        "//base:sha256",
        "//dist/diagnostics",
        "//dist/rendezvous",
        "//dist/system",
    ],
)
