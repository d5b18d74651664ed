load("//tools:defs.bzl", "coppice_library")

package(default_visibility = ["//:data_and_above"])

coppice_library(
    name = "data",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    deps = ["//data/transforms"],
)

filegroup(
    name = "sample_files",
    srcs = glob(["fashion_mnist_sample/*.gz"]),
)

# The launcher and every rank open the sample, and inflating it took a third of a run's start.
genrule(
    name = "inflate_sample",
    srcs = [":sample_files"],
    outs = [
        "t10k-images-idx3-ubyte",
        "t10k-labels-idx1-ubyte",
        "train-images-idx3-ubyte",
        "train-labels-idx1-ubyte",
    ],
    cmd = "for file in $(SRCS); do gzip -dc < $$file > $(RULEDIR)/$$(basename $$file .gz); done",
    visibility = ["//visibility:private"],
)

filegroup(
    name = "sample_notes",
    srcs = [
        "fashion_mnist_sample/LICENSE",
        "fashion_mnist_sample/README.md",
    ],
)

genrule(
    name = "embed_sample",
    srcs = [":inflate_sample"],
    outs = ["fashion_mnist_sample.s"],
    cmd = "bash $(location //tools:embed_files.sh) $(SRCS) > $@",
    tools = ["//tools:embed_files.sh"],
    visibility = ["//data/formats:__pkg__"],
)
