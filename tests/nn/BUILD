load("//tools:defs.bzl", "coppice_test")

coppice_test(
    name = "module_test",
    deps = [
        "//nn/layers",
        "//tensor:safetensors",
        "//tensor/cpu",
    ],
)

coppice_test(
    name = "models_test",
    deps = [
        "//nn/models",
        "//nn/optim",
        "//tensor/cpu",
        "//tensor/reference",
        "//tests/fixtures",
    ],
)

coppice_test(
    name = "optim_test",
    deps = [
        "//nn/layers",
        "//nn/optim",
        "//tensor/cpu",
        "//tensor/reference",
        "//tests/fixtures",
    ],
)

coppice_test(
    name = "clip_test",
    deps = [
        "//dist:process_group",
        "//nn/layers",
        "//nn/optim",
        "//tensor/cpu",
        "//tests/dist:run_ranks",
    ],
)

coppice_test(
    name = "prune_test",
    srcs = [
        "criteria_test.cc",
        "prune_test.cc",
    ],
    deps = [
        "//dist:process_group",
        "//dist/fsdp",
        "//nn/layers",
        "//nn/models",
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
        "//nn/models",
        "//nn/optim",
        "//nn/prune",
        "//tensor:safetensors",
        "//tensor/cpu",
        "//tensor/reference",
        "//tests/fixtures",
    ],
)

coppice_test(
    name = "sparse_test",
    deps = [
        "//nn/layers",
        "//nn/prune",
        "//tensor/cpu",
    ],
)

coppice_test(
    name = "own_loop_test",
    deps = [
        "//nn/layers",
        "//nn/optim",
        "//nn/prune",
        "//tensor/cpu",
    ],
)
