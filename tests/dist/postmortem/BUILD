load("//tools:defs.bzl", "coppice_test")

coppice_test(
    name = "records_test",
    data = glob(["version1/*"]),
    deps = ["//dist/diagnostics"],
)
