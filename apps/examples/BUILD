load("//tools:defs.bzl", "coppice_binary")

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
