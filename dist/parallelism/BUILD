load("//tools:defs.bzl", "coppice_library")

package(default_visibility = ["//:dist_and_above"])

coppice_library(
    name = "parallelism",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    deps = [
        "//autograd/ops",
        "//base:range",
        "//dist:process_group",
        "//nn:module",
    ],
)
