load("//tools:defs.bzl", "UNOPTIMIZED", "coppice_binary", "coppice_library", "coppice_test")

coppice_test(
    name = "command_test",
    data = [
        "//:manual",
        "//apps:coppice",
        "//apps/examples:own_model",
        "//apps/examples:own_model.cc",
    ] + glob(["run_folder_v1/**"]),
    deps = [
        "//base",
        "//tests/support:program",
    ],
)

coppice_test(
    name = "laboratory_test",
    srcs = [
        "experiments_test.cc",
        "methods_test.cc",
    ],
    data = [
        "//apps:coppice",
        "//apps/examples:own_criterion",
        "//data:sample_files",
    ] + glob([
        "experiment_v1/**",
        "run_folder_v1/**",
    ]),
    deps = [
        "//tensor",
        "//tensor/cpu",
        "//tests/support:program",
    ],
)

coppice_test(
    name = "one_shot_test",
    data = ["//apps:coppice"],
    deps = [
        ":small_jobs",
        "//autograd",
    ],
)

coppice_test(
    name = "full_recipe_test",
    data = ["//apps:coppice"],
    deps = [
        "//tensor",
        "//tensor/cpu",
        "//tests/support:program",
    ],
)

coppice_test(
    name = "report_test",
    deps = ["//apps/report"],
)

coppice_test(
    name = "tensorboard_test",
    deps = ["//apps/monitor"],
)

coppice_test(
    name = "recipe_options_test",
    data = ["//apps/recipes:files"],
    deps = [
        "//apps/job",
        "//apps/tasks",
        "//base",
    ],
)

coppice_test(
    name = "weights_test",
    data = ["//tests/fixtures:checkpoints"],
    deps = [
        "//apps/tasks",
        "//tests/fixtures",
    ],
)

coppice_test(
    name = "learner_test",
    deps = [
        "//apps/tasks",
        "//base",
        "//nn",
        "//tests/fixtures",
    ],
)

coppice_test(
    name = "update_rule_test",
    deps = [
        "//apps/tasks",
        "//base",
        "//nn",
        "//tensor/reference",
        "//tests/fixtures",
    ],
)

coppice_test(
    name = "options_test",
    deps = [
        "//apps/job",
        "//base",
    ],
)

coppice_test(
    name = "prune_test",
    data = ["//apps:coppice"],
    deps = [
        "//base:sha256",
        "//tensor",
        "//tensor/cpu",
        "//tests/support:program",
    ],
)

coppice_test(
    name = "shards_test",
    data = ["//apps/examples:own_model"],
    deps = [
        "//tensor",
        "//tensor/cpu",
        "//tests/support:program",
    ],
)

coppice_test(
    name = "data_test",
    data = ["//apps:coppice"],
    deps = [
        "//tests/data/formats:samples",
        "//tests/support:program",
    ],
)

coppice_test(
    name = "resume_checkpoint_test",
    data = ["checkpoint_v1.safetensors"],
    deps = [
        "//apps/tasks",
        "//tests/dist:run_ranks",
    ],
)

coppice_test(
    name = "augment_test",
    data = ["//apps:coppice"],
    deps = [
        "//data/formats",
        "//tests/support:program",
        "//third_party:json",
    ],
)

coppice_library(
    name = "regression",
    testonly = True,
    hdrs = ["regression.h"],
    visibility = ["//tests/gpu:__pkg__"],
    deps = [
        "//tensor",
        "//tensor/reference",
        "//tests/fixtures",
        "//tests/support:program",
    ],
)

coppice_test(
    name = "examples_test",
    data = [
        "//apps/examples:own_hook",
        "//apps/examples:own_loop",
    ],
    deps = [":regression"],
)

coppice_library(
    name = "vit_fsdp",
    testonly = True,
    hdrs = ["vit_fsdp.h"],
    visibility = ["//tests/gpu:__pkg__"],
    deps = [
        "//tensor",
        "//tensor/reference",
        "//tests/fixtures",
        "//tests/support:program",
    ],
)

coppice_test(
    name = "vit_fsdp_test",
    data = ["//apps/examples:vit_fsdp"],
    deps = [":vit_fsdp"],
)

coppice_test(
    name = "exchange_test",
    data = [
        "local_steps_v1.safetensors",
        "powersgd_v1.safetensors",
    ],
    deps = [
        "//apps/train",
        "//tests/dist:run_ranks",
    ],
)

coppice_test(
    name = "fsdp_command_test",
    data = ["//apps:coppice"],
    deps = [
        "//tensor",
        "//tensor/cpu",
        "//tests/fixtures",
        "//tests/support:program",
    ],
)

coppice_test(
    name = "course_test",
    deps = [
        "//:with_internals",
        "//apps/lessons:graders",
    ],
)

coppice_test(
    name = "study_test",
    data = [
        "//apps:coppice",
        "//apps/examples:tree",
        "//apps/lessons:all_files",
    ],
    deps = [
        ":tree",
        "//base",
        "//third_party:json",
    ],
)

coppice_library(
    name = "tree",
    testonly = True,
    hdrs = ["tree.h"],
    visibility = ["//tests/gpu:__pkg__"],
    deps = [":regression"],
)

coppice_test(
    name = "bench_test",
    data = ["//apps:coppice"],
    deps = [
        "//tests/support:program",
        "//third_party:json",
    ],
)

coppice_library(
    name = "small_jobs",
    testonly = True,
    hdrs = ["small_jobs.h"],
    deps = [
        "//tensor",
        "//tensor/cpu",
        "//tests/data/formats:samples",
        "//tests/support:program",
    ],
)

[
    coppice_test(
        name = name,
        data = ["//apps:coppice"],
        deps = [":small_jobs"],
    )
    for name in [
        "compact_levels_test",
        "comparing_test",
        "defaults_test",
        "extending_test",
        "identity_test",
        "model_card_test",
        "models_test",
    ]
]

coppice_test(
    name = "folder_lock_test",
    linkopts = ["-Wl,--wrap=fcntl"],
    deps = ["//apps/monitor"],
)

coppice_test(
    name = "released_runs_test",
    data = [
        "card_v1.safetensors",
        "//apps/examples:own_model",
    ] + glob(["stopped_run_v1/**"]),
    deps = [
        ":small_jobs",
        "//base:sha256",
    ],
)

coppice_binary(
    name = "varying_task",
    srcs = ["varying_task.cc"],
    copts = UNOPTIMIZED,
    deps = ["//:coppice"],
)

coppice_test(
    name = "task_test",
    data = [
        ":varying_task",
        "//apps/examples:regression",
    ],
    deps = [
        "//tensor",
        "//tensor/cpu",
        "//tests/support:program",
    ],
)

coppice_binary(
    name = "weighted_task",
    srcs = [
        "weighted_points.h",
        "weighted_task.cc",
    ],
    copts = UNOPTIMIZED,
    deps = ["//:coppice"],
)

coppice_test(
    name = "weighted_loss_test",
    srcs = [
        "weighted_loss_test.cc",
        "weighted_points.h",
    ],
    data = [":weighted_task"],
    deps = [
        ":small_jobs",
        "//autograd",
    ],
)

coppice_test(
    name = "recovery_test",
    data = ["//apps:coppice"],
    deps = [
        ":small_jobs",
        "//apps/run",
    ],
)

coppice_test(
    name = "task_examples_test",
    data = [
        "//apps/examples:gpt",
        "//apps/examples:unet",
    ],
    deps = [
        "//tensor",
        "//tensor/cpu",
        "//tests/support:program",
    ],
)

coppice_test(
    name = "pruning_schedule_test",
    deps = ["//apps/pruning"],
)

coppice_test(
    name = "channels_test",
    data = [
        ":varying_task",
        "//apps:coppice",
        "//apps/examples:own_criterion",
    ],
    deps = [":small_jobs"],
)

coppice_test(
    name = "shipping_test",
    data = [
        "cut_v1.safetensors",
        "//apps:coppice",
        "//apps/examples:own_model",
    ] + glob(["run_folder_v1/**"]),
    deps = [":small_jobs"],
)

coppice_test(
    name = "foreign_weights_test",
    data = [
        "//apps:coppice",
        "//tests/fixtures:checkpoints",
    ],
    deps = [
        ":small_jobs",
        "//nn/io:torch_file",
    ],
)
