load("//tools:defs.bzl", "coppice_library")

package(default_visibility = ["//:nn_and_above"])

coppice_library(
    name = "models",
    srcs = [
        "lenet.cc",
        "resnet.cc",
        "vit.cc",
        "vit_names.cc",
    ],
    hdrs = [
        "lenet.h",
        "model_spec.h",
        "models.h",
        "resnet.h",
        "vit.h",
        "vit_names.h",
    ],
    deps = ["//nn/layers"],
)
