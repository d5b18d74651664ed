load("//tools:defs.bzl", "coppice_library")

package(default_visibility = ["//:apps_and_above"])

# Apart from the rest, so that its fuzzer builds quickly.
coppice_library(
    name = "checkpoint_format",
    srcs = ["checkpoint_format.cc"],
    hdrs = [
        "checkpoint_format.h",
        "run_state.h",
    ],
    deps = [
        "//base",
        "//base:sha256",
        "//tensor",
    ],
)

coppice_library(
    name = "run",
    srcs = glob(
        ["*.cc"],
        exclude = ["checkpoint_format.cc"],
    ),
    hdrs = glob(["*.h"]),
    deps = [
        ":checkpoint_format",
        "//apps/api",
        "//apps/cli",
        "//base:sha256",
        "//dist/collectives",
        "//dist/diagnostics",
        "//nn",
        "//nn/io:torch_file",
        "//nn/prune",
        "//tensor/cpu",
        "//third_party:json",
    ],
)
