load("//tools:defs.bzl", "UNOPTIMIZED", "coppice_library")

package(default_visibility = ["//:nn_and_above"])

coppice_library(
    name = "io",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    copts = UNOPTIMIZED,
    deps = [
        "//base:protobuf",
        "//nn",
    ],
)
