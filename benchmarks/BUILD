load("//tools:defs.bzl", "coppice_binary")

coppice_binary(
    name = "fma_peak",
    srcs = ["fma_peak.cc"],
    linkopts = ["-pthread"],
)
