load("//tools:defs.bzl", "UNOPTIMIZED", "coppice_library", "coppice_test")

coppice_test(
    name = "module_test",
    deps = [
        "//nn",
        "//tensor",
        "//tensor/cpu",
    ],
)

coppice_test(
    name = "models_test",
    deps = [
        "//nn",
        "//tensor/cpu",
        "//tensor/reference",
        "//tests/fixtures",
    ],
)

coppice_test(
    name = "optim_test",
    deps = [
        "//nn",
        "//tensor",
        "//tensor/cpu",
        "//tensor/reference",
        "//tests/fixtures",
    ],
)

coppice_test(
    name = "clip_test",
    deps = [
        "//dist/collectives",
        "//dist/parallelism",
        "//nn",
        "//tensor/cpu",
        "//tests/dist:run_ranks",
    ],
)

coppice_test(
    name = "prune_test",
    srcs = [
        "criteria_test.cc",
        "prune_test.cc",
        "sparsegpt_test.cc",
    ],
    deps = [
        "//dist/collectives",
        "//dist/fsdp",
        "//dist/parallelism",
        "//nn",
        "//nn/prune",
        "//tensor/cpu",
        "//tests/dist:run_ranks",
        "//tests/fixtures",
    ],
)

coppice_test(
    name = "vit_test",
    srcs = [
        "checkpoint_test.cc",
        "vit_test.cc",
    ],
    deps = [
        "//nn",
        "//nn/prune",
        "//tensor",
        "//tensor/cpu",
        "//tensor/reference",
        "//tests/fixtures",
    ],
)

coppice_test(
    name = "sparse_test",
    deps = [
        "//nn",
        "//nn/prune",
        "//tensor/cpu",
    ],
)

coppice_test(
    name = "own_loop_test",
    deps = [
        "//nn",
        "//nn/prune",
        "//tensor/cpu",
    ],
)

coppice_test(
    name = "layer_names_test",
    deps = [
        "//nn",
        "//tensor",
        "//tensor/cpu",
    ],
)

coppice_test(
    name = "freeze_test",
    deps = [
        "//dist/ddp",
        "//dist/fsdp",
        "//nn",
        "//nn/prune",
        "//tensor/cpu",
        "//tests/dist:run_ranks",
    ],
)

coppice_library(
    name = "sample_models",
    testonly = True,
    srcs = ["sample_models.cc"],
    hdrs = ["sample_models.h"],
    copts = UNOPTIMIZED,
    deps = ["//nn"],
)

coppice_test(
    name = "channels_test",
    deps = [
        ":published_models",
        ":sample_models",
        "//nn/prune",
        "//tensor/cpu",
    ],
)

coppice_test(
    name = "onnx_test",
    deps = [
        ":published_models",
        ":sample_models",
        "//nn/io",
        "//nn/prune",
        "//tensor/cpu",
        "//tests/autograd:op_cases",
    ],
)

coppice_test(
    name = "torch_file_test",
    data = ["//tests/fixtures:checkpoints"],
    deps = [
        "//nn/io:torch_file",
        "//tensor/reference",
    ],
)

coppice_library(
    name = "published_models",
    testonly = True,
    hdrs = ["published_models.h"],
    deps = ["//nn"],
)

coppice_test(
    name = "published_models_test",
    deps = [
        ":published_models",
        "//tensor/cpu",
        "//tests/fixtures",
        "//tests/tensor/cuda:on_stand_in",
    ],
)

coppice_test(
    name = "regrowth_test",
    deps = [
        "//dist/ddp",
        "//dist/fsdp",
        "//nn",
        "//nn/prune",
        "//tensor/cpu",
        "//tests/dist:run_ranks",
        "//tests/fixtures",
    ],
)
