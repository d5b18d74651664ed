load("//tools:defs.bzl", "coppice_library")

package(default_visibility = ["//:data_and_above"])

coppice_library(
    name = "formats",
    srcs = glob(["*.cc"]) + ["//data:embed_sample"],
    hdrs = glob(["*.h"]),
    deps = [
        "//base:sha256",
        "//data",
        "//third_party:jpeg",
        "//third_party:png",
        "//third_party:zlib",
    ],
)
