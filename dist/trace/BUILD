load("//tools:defs.bzl", "coppice_library")

package(default_visibility = ["//:dist_and_above"])

coppice_library(
    name = "trace",
    srcs = [
        "chrome_format.cc",
        "chrome_format.h",
        "job_trace.cc",
        "trace_summary.cc",
    ],
    hdrs = [
        "clock_offset.h",
        "job_trace.h",
        "trace_summary.h",
    ],
    deps = [
        "//base:range",
        "//dist:process_group",
        "//dist/postmortem:notes",
        "//tensor:trace",
        "//third_party:json",
    ],
)
