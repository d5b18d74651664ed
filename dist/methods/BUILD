load("//tools:defs.bzl", "coppice_library")

package(default_visibility = ["//:apps_and_above"])

# Ways to send or hold less than DDP does. They use only what the public headers give an app.
coppice_library(
    name = "methods",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    deps = [
        "//autograd",
        "//base",
        "//dist/collectives",
        "//dist/ddp",
        "//nn",
        "//tensor",
    ],
)
