load("//tools:defs.bzl", "UNOPTIMIZED", "coppice_library")

package(default_visibility = ["//:dist_and_above"])

# What each rank writes down as it goes.
coppice_library(
    name = "recorder",
    srcs = [
        "flight_recorder.cc",
        "memory_limits.cc",
        "memory_record.cc",
        "process_id.cc",
        "rank_state.cc",
    ],
    hdrs = [
        "fixed_text.h",
        "flight_recorder.h",
        "memory_limits.h",
        "memory_record.h",
        "process_id.h",
        "rank_state.h",
    ],
    copts = UNOPTIMIZED,
    deps = [
        "//base",
        "//base:open_folder",
        "//base:split",
    ],
)

coppice_library(
    name = "notes",
    srcs = ["notes.cc"],
    hdrs = ["notes.h"],
    deps = [
        ":recorder",
        "//tensor",
        "//tensor:trace",
    ],
)

# From the ranks' states to the cause, and from that to words.
coppice_library(
    name = "report",
    srcs = [
        "attempt_record.cc",
        "diagnosis.cc",
        "finding.cc",
        "finding.h",
        "job_report.cc",
        "rank_text.cc",
        "report.cc",
        "source_lookup.cc",
        "source_lookup.h",
        "stack_text.cc",
    ],
    hdrs = [
        "attempt_record.h",
        "diagnosis.h",
        "job_report.h",
        "rank_text.h",
        "report.h",
        "stack_text.h",
    ],
    copts = UNOPTIMIZED,
    deps = [
        ":recorder",
        "//base",
        "//dist/launch:membership",
        "//third_party:dw",
    ],
)

# A rank's own part: the crash handler, the watchdog, and reporting under any launcher.
coppice_library(
    name = "postmortem",
    srcs = [
        "crash_handler.cc",
        "inquest.cc",
        "inquest.h",
        "postmortem.cc",
        "process_limits.cc",
        "process_limits.h",
        "signal_stack.cc",
        "stack_capture.cc",
        "stack_capture.h",
        "watchdog.cc",
    ],
    hdrs = [
        "crash_handler.h",
        "postmortem.h",
        "signal_stack.h",
        "watchdog.h",
    ],
    copts = UNOPTIMIZED,
    linkopts = ["-ldl"],
    deps = [
        ":notes",
        ":recorder",
        ":report",
        "//base",
        "//dist/launch:membership",
        "//tensor",
    ],
)
