load("//tools:defs.bzl", "coppice_binary", "coppice_library")

package(default_visibility = ["//tests:__subpackages__"])

exports_files(
    ["own_model.cc"],
    visibility = ["//tests:__subpackages__"],
)

coppice_binary(
    name = "own_model",
    srcs = ["own_model.cc"],
    deps = ["//:coppice"],
)

coppice_binary(
    name = "own_criterion",
    srcs = ["own_criterion.cc"],
    deps = ["//:coppice"],
)

coppice_binary(
    name = "regression",
    srcs = ["regression.cc"],
    deps = ["//:coppice"],
)

coppice_binary(
    name = "logits",
    srcs = ["logits.cc"],
    deps = ["//:coppice"],
)

coppice_binary(
    name = "own_hook",
    srcs = ["own_hook.cc"],
    deps = ["//:coppice"],
)

# A library too, so that the tests can link it to the CUDA stand-in.
coppice_library(
    name = "own_loop_main",
    srcs = ["own_loop.cc"],
    deps = [
        ":example_main",
        "//data",
        "//dist/ddp",
        "//nn",
        "//tensor",
    ],
    alwayslink = True,
)

coppice_binary(
    name = "own_loop",
    deps = [":own_loop_main"],
)

coppice_library(
    name = "example_main",
    hdrs = ["example_main.h"],
    deps = [
        "//base",
        "//dist/collectives",
        "//dist/launch",
        "//tensor/cpu",
        "//tensor/cuda",
    ],
)

# Apart from the binary, so that the tests can link it to their stand-in for GPUs.
coppice_library(
    name = "vit_fsdp_main",
    srcs = ["vit_fsdp.cc"],
    deps = [
        ":example_main",
        "//data",
        "//dist/fsdp",
        "//nn",
    ],
    alwayslink = True,
)

coppice_binary(
    name = "vit_fsdp",
    deps = [":vit_fsdp_main"],
)

# Apart from the binary, so that the tests can link it to their stand-in for GPUs.
coppice_library(
    name = "tree_main",
    srcs = ["tree.cc"],
    deps = [
        ":example_main",
        "//dist/ddp",
        "//nn",
        "//tensor",
    ],
    alwayslink = True,
)

coppice_binary(
    name = "tree",
    deps = [":tree_main"],
)
