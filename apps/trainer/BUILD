load("//tools:defs.bzl", "coppice_library")

package(default_visibility = ["//:apps_and_above"])

# Apart from the rest, so that its fuzzer builds quickly.
coppice_library(
    name = "checkpoint_format",
    srcs = ["checkpoint_format.cc"],
    hdrs = [
        "checkpoint_format.h",
        "run_state.h",
        "scores.h",
    ],
    deps = [
        "//apps/output:level_result",
        "//base:sha256",
        "//tensor:safetensors",
    ],
)

coppice_library(
    name = "trainer",
    srcs = glob(
        ["*.cc"],
        exclude = ["checkpoint_format.cc"],
    ),
    hdrs = glob(["*.h"]),
    deps = [
        ":checkpoint_format",
        "//apps:extensions",
        "//apps/options",
        "//apps/output",
        "//apps/report",
        "//autograd/ops",
        "//base:sha256",
        "//base:split",
        "//data",
        "//data/formats:arrange",
        "//dist:process_group",
        "//dist:sync_batch_norm",
        "//dist/ddp",
        "//dist/fsdp",
        "//dist/launch",
        "//dist/parallelism",
        "//dist/postmortem:notes",
        "//dist/postmortem:recorder",
        "//dist/trace",
        "//dist/transport:choice",
        "//nn/models",
        "//nn/optim",
        "//nn/prune",
        "//tensor:safetensors",
        "//tensor/cpu",
        "//tensor/cuda",
    ],
)
