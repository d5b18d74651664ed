load("//tools:defs.bzl", "UNOPTIMIZED", "coppice_library")

package(default_visibility = ["//:apps_and_above"])

coppice_library(
    name = "cli",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    copts = UNOPTIMIZED,
    deps = [
        "//apps/recipes",
        "//base",
        "//base:text_file",
        "//dist/launch",
        "//third_party:cli11",
        "//third_party:toml",
    ],
)
