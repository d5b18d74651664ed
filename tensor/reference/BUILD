load("//tools:defs.bzl", "coppice_library")

package(default_visibility = ["//:tensor_and_above"])

coppice_library(
    name = "reference",
    srcs = glob(["*.cc"]) + [
        "families.h",
        "table.h",
    ],
    hdrs = [
        "elements.h",
        "reference.h",
    ],
    deps = [
        "//tensor",
        "//third_party:eigen",
    ],
)
