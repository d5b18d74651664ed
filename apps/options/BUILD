load("//tools:defs.bzl", "UNOPTIMIZED", "coppice_library")

package(default_visibility = ["//:apps_and_above"])

coppice_library(
    name = "options",
    srcs = glob(["**/*.cc"]),
    hdrs = glob(["**/*.h"]),
    copts = UNOPTIMIZED,
    deps = [
        "//base",
        "//base:split",
        "//third_party:toml",
    ],
)
