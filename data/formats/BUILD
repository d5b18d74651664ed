load("//tools:defs.bzl", "coppice_library")

package(default_visibility = ["//:data_and_above"])

coppice_library(
    name = "formats",
    srcs = glob(["*.cc"]) + ["//data:embed_sample"],
    hdrs = glob(["*.h"]),
    deps = [
        "//base:pickle",
        "//base:sha256",
        "//base:text_file",
        "//data",
        "//third_party:archive",
        "//third_party:jpeg",
        "//third_party:json",
        "//third_party:png",
        "//third_party:tiff",
        "//third_party:webp",
        "//third_party:zlib",
    ],
)
