load("//tools:defs.bzl", "UNOPTIMIZED", "coppice_library")

package(default_visibility = ["//:apps_and_above"])

coppice_library(
    name = "commands",
    srcs = [
        "bench_step.cc",
        "doctor.cc",
        "eval.cc",
        "job.cc",
        "machine.cc",
        "machine.h",
        "prune.cc",
        "random_shard.cc",
        "random_shard.h",
        "read_options.cc",
    ],
    hdrs = [
        "commands.h",
        "job.h",
        "read_options.h",
    ],
    copts = UNOPTIMIZED,
    deps = [
        "//apps:extensions",
        "//apps:version",
        "//apps/options",
        "//apps/output",
        "//apps/trainer",
        "//dist/launch",
        "//dist/transport:nccl",
        "//tensor/conformance",
    ],
)
