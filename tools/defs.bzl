"""The rules that every Coppice target uses, so that compiler options live in one place."""

load("@coppice_compiler//:compiler.bzl", "IS_CHECKED_COMPILER")
load("@rules_cc//cc:defs.bzl", "cc_binary", "cc_library", "cc_test")

# All that the code needs stands here: another workspace does not read our .bazelrc.
_COPTS = [
    "-std=c++20",
    "-Wall",
    "-Wextra",
    "-Werror",
    "-Wshadow=local",
    # Kernel calls name only the fields they use.
    "-Wno-missing-field-initializers",
    # g++ 12 reports these falsely inside libstdc++ once it has inlined std::string and friends.
    "-Wno-restrict",
    "-Wno-maybe-uninitialized",
]

# For code that runs once, or in tests: it compiles two or three times as fast.
UNOPTIMIZED = [
    "-O0",
    "-U_FORTIFY_SOURCE",
]

def _copts(extra):
    # Each release of g++ has its own false warnings, which must not stop a user's build.
    is_strict = IS_CHECKED_COMPILER and native.repository_name() == "@"

    # Bazel's default mode does not optimise, which nobody wants of a training step.
    optimization = select({"//tools:fastbuild": ["-O2"], "//conditions:default": []})
    return _COPTS + ([] if is_strict else ["-Wno-error"]) + optimization + extra

def coppice_library(name, copts = [], **kwargs):
    cc_library(name = name, copts = _copts(copts), **kwargs)

def coppice_binary(name, copts = [], **kwargs):
    cc_binary(name = name, copts = _copts(copts), **kwargs)

def coppice_test(name, srcs = None, deps = [], size = "small", timeout = "moderate", **kwargs):
    """A GoogleTest program, by default made of NAME.cc."""
    cc_test(
        name = name,
        srcs = srcs or [name + ".cc"],
        size = size,
        timeout = timeout,
        copts = _copts(UNOPTIMIZED),
        deps = deps + ["//tests/support", "//third_party:gtest"],
        **kwargs
    )

def coppice_exercise(name, **kwargs):
    """A student's test. It fails until its stub is filled in, so `//...` leaves it out."""
    copts = _copts(UNOPTIMIZED + ["-Wno-unused-parameter"])
    cc_test(name = name, size = "small", tags = ["manual"], copts = copts, **kwargs)
