load("//tools:defs.bzl", "coppice_library")

package(default_visibility = ["//:nn_and_above"])

coppice_library(
    name = "models",
    srcs = [
        "lenet.cc",
        "resnet.cc",
    ],
    hdrs = [
        "lenet.h",
        "model_spec.h",
        "models.h",
        "resnet.h",
    ],
    deps = ["//nn/layers"],
)
