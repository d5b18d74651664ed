load("//tools:defs.bzl", "UNOPTIMIZED", "coppice_binary", "coppice_library", "coppice_test")

package(default_testonly = True)

coppice_binary(
    name = "tiny_job",
    srcs = [
        "disk_faults.cc",
        "tiny_job.cc",
    ],
    copts = UNOPTIMIZED,
    linkopts = ["-Wl,--wrap=write,--wrap=fsync,--wrap=rename"],
    deps = [
        "//apps:app",
        "//apps/train",
    ],
)

coppice_library(
    name = "harness",
    srcs = ["harness.cc"],
    hdrs = ["harness.h"],
    copts = UNOPTIMIZED,
    data = [":tiny_job"],
    deps = [
        "//base",
        "//tests/support:program",
    ],
)

coppice_test(
    name = "resume_test",
    timeout = "long",
    srcs = [
        "full_disk_test.cc",
        "resume_test.cc",
        "stop_test.cc",
    ],
    deps = [
        ":harness",
        "//dist/diagnostics",
        "//tensor",
        "//tensor/reference",
    ],
)

coppice_test(
    name = "endurance_test",
    timeout = "long",
    deps = [
        ":harness",
        "//tests/dist:run_ranks",
    ],
)

coppice_test(
    name = "elastic_test",
    deps = [
        ":harness",
        "//dist/rendezvous",
    ],
)

coppice_test(
    name = "regrowth_test",
    deps = [
        ":harness",
        "//tensor",
        "//tensor/reference",
    ],
)

coppice_test(
    name = "methods_test",
    timeout = "long",
    deps = [
        ":harness",
        "//tensor",
        "//tensor/reference",
    ],
)
