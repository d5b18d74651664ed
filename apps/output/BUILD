load("//tools:defs.bzl", "UNOPTIMIZED", "coppice_library")

package(default_visibility = ["//:apps_and_above"])

coppice_library(
    name = "output",
    srcs = [
        "console.cc",
        "json_object.cc",
        "run_folder.cc",
    ],
    hdrs = [
        "console.h",
        "json_object.h",
        "run_folder.h",
    ],
    copts = UNOPTIMIZED,
    deps = [
        "//apps/options",
        "//base:sha256",
        "//tensor",
        "//tensor:safetensors",
        "//third_party:json",
    ],
)
