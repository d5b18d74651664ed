load("//tools:defs.bzl", "coppice_library")

package(default_visibility = ["//:apps_and_above"])

coppice_library(
    name = "trainer",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    deps = [
        "//apps:extensions",
        "//apps/options",
        "//apps/output",
        "//autograd/ops",
        "//base:sha256",
        "//base:split",
        "//data",
        "//dist:data_parallel",
        "//dist:process_group",
        "//dist/launch",
        "//dist/transport:choice",
        "//nn/models",
        "//nn/optim",
        "//nn/prune",
        "//tensor:safetensors",
        "//tensor/cpu",
        "//tensor/cuda",
    ],
)
