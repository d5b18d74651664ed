load("//tools:defs.bzl", "UNOPTIMIZED", "coppice_library")

package(default_visibility = ["//dist:above_diagnostics"])

TRACE = [
    "clock_offset.*",
    "job_trace.*",
    "trace_summary.*",
]

# Traces of a job, and reports on its failures.
coppice_library(
    name = "diagnostics",
    srcs = [
        "job_trace.cc",
        "trace_summary.cc",
    ],
    hdrs = [
        "clock_offset.h",
        "job_trace.h",
        "trace_summary.h",
    ],
    deps = [
        ":postmortem",
        "//base",
        "//dist/collectives",
        "//tensor",
        "//third_party:json",
    ],
)

# Apart, because it needs no optimisation, while a trace has up to a million spans.
coppice_library(
    name = "postmortem",
    srcs = glob(
        ["*.cc"],
        exclude = TRACE,
    ),
    hdrs = glob(
        ["*.h"],
        exclude = TRACE,
    ),
    copts = UNOPTIMIZED,
    linkopts = ["-ldl"],
    visibility = ["//visibility:private"],
    deps = [
        "//base",
        "//dist/system",
        "//dist/transport",
        "//tensor",
        "//third_party:dw",
    ],
)
