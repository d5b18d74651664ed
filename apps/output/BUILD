load("//tools:defs.bzl", "UNOPTIMIZED", "coppice_library")

package(default_visibility = ["//:apps_and_above"])

coppice_library(
    name = "level_result",
    hdrs = ["level_result.h"],
)

coppice_library(
    name = "output",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    copts = UNOPTIMIZED,
    deps = [
        "//apps/options",
        "//base:sha256",
        "//base:split",
        "//tensor",
        "//tensor:safetensors",
        "//third_party:json",
    ],
)
