load("//tools:defs.bzl", "coppice_binary", "coppice_test")

package(default_testonly = True)

# Optimised like any user's app, since its stacks are what is tested.
coppice_binary(
    name = "faulty_app",
    srcs = ["faulty_app.cc"],
    deps = ["//apps:app"],
)

coppice_test(
    name = "postmortem_test",
    srcs = [
        "crashes_test.cc",
        "faulty_job.h",
        "limits_test.cc",
        "memory_test.cc",
        "stalls_test.cc",
        "status_test.cc",
    ],
    data = [
        "faulty_app.cc",
        ":faulty_app",
    ],
    shard_count = 3,
    deps = [
        "//dist/diagnostics",
        "//dist/rendezvous",
        "//tests/support:program",
    ],
)

coppice_test(
    name = "trends_test",
    deps = ["//apps/monitor"],
)
