load("//tools:defs.bzl", "coppice_library")

package(default_visibility = ["//:nn_and_above"])

coppice_library(
    name = "prune",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    # Its loops pass over every weight of a model.
    copts = ["-O3"],
    deps = [
        "//nn",
        "//third_party:eigen",
    ],
)
