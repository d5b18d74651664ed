load("//tools:defs.bzl", "coppice_test")

coppice_test(
    name = "op_table_test",
    srcs = [
        "op_cases.cc",
        "op_cases.h",
        "op_table_test.cc",
    ],
    deps = [
        "//autograd/ops",
        "//tensor/cpu",
        "//tensor/reference",
        "//tests/fixtures",
    ],
)

coppice_test(
    name = "ops_test",
    deps = [
        "//autograd/ops",
        "//tensor/cpu",
    ],
)

coppice_test(
    name = "engine_test",
    deps = [
        "//autograd/ops",
        "//tensor/cpu",
    ],
)

coppice_test(
    name = "remake_test",
    deps = [
        "//autograd/ops",
        "//tensor/cpu",
    ],
)
