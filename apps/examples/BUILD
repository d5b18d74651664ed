load("//tools:defs.bzl", "UNOPTIMIZED", "coppice_binary", "coppice_library")

package(default_visibility = ["//tests:__subpackages__"])

exports_files(
    ["own_model.cc"],
    visibility = ["//tests:__subpackages__"],
)

[
    coppice_binary(
        name = example,
        srcs = [example + ".cc"],
        deps = ["//:coppice"],
    )
    for example in [
        "gpt",
        "logits",
        "own_criterion",
        "own_hook",
        "own_model",
        "regression",
        "unet",
    ]
]

coppice_library(
    name = "example_main",
    srcs = ["example_main.cc"],
    hdrs = ["example_main.h"],
    copts = UNOPTIMIZED,
    deps = [
        "//:coppice",
        "//third_party:cli11",
    ],
)

# Each is a library too, so that the tests can link it to their stand-in for GPUs.
JOBS = [
    "own_loop",
    "tree",
    "vit_fsdp",
]

[
    coppice_library(
        name = job + "_main",
        srcs = [job + ".cc"],
        deps = [
            ":example_main",
            "//:coppice",
        ],
        alwayslink = True,
    )
    for job in JOBS
]

[
    coppice_binary(
        name = job,
        deps = [job + "_main"],
    )
    for job in JOBS
]
