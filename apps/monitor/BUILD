load("//tools:defs.bzl", "coppice_library")

package(default_visibility = ["//:apps_and_above"])

coppice_library(
    name = "monitor",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    deps = [
        "//apps/report",
        "//base:protobuf",
        "//dist/diagnostics",
    ],
)
