load("//tools:defs.bzl", "coppice_binary", "coppice_library")

package(default_visibility = ["//tests:__subpackages__"])

exports_files(["own_model.cc"])

coppice_binary(
    name = "own_model",
    srcs = ["own_model.cc"],
    deps = ["//apps:app"],
)

coppice_binary(
    name = "logits",
    srcs = ["logits.cc"],
    deps = [
        "//nn/models",
        "//tensor:safetensors",
        "//tensor/cpu",
    ],
)

coppice_binary(
    name = "own_hook",
    srcs = ["own_hook.cc"],
    deps = [
        "//dist:data_parallel",
        "//dist/launch",
        "//nn/layers",
        "//nn/optim",
        "//tensor/cpu",
    ],
)

# A library too, so that the tests can link it to the CUDA stand-in.
coppice_library(
    name = "regression_main",
    srcs = ["regression.cc"],
    deps = [
        "//base:split",
        "//data",
        "//dist:data_parallel",
        "//dist:sync_batch_norm",
        "//dist/launch",
        "//nn/layers",
        "//nn/optim",
        "//tensor:safetensors",
        "//tensor/cpu",
        "//tensor/cuda",
    ],
    alwayslink = True,
)

coppice_binary(
    name = "regression",
    deps = [":regression_main"],
)
