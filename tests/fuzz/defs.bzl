"""A fuzz target, as a libFuzzer program and as a quick test."""

load("@rules_cc//cc:defs.bzl", "cc_test")
load("//tools:defs.bzl", "coppice_binary", "coppice_library")

def fuzz_target(name, deps, data = []):
    """NAME_target.cc becomes NAME_test, and NAME_fuzzer, which tools/fuzz builds."""
    coppice_library(
        name = name + "_target",
        srcs = [name + "_target.cc"],
        data = data,
        deps = deps + [":fuzz_target"],
        alwayslink = True,
    )
    cc_test(
        name = name + "_test",
        size = "small",
        timeout = "moderate",
        deps = [name + "_target", ":replay"],
    )
    coppice_binary(
        name = name + "_fuzzer",
        linkopts = ["-fsanitize=fuzzer"],
        tags = ["manual"],
        deps = [name + "_target", ":fuzzer_entry"],
    )
