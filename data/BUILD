load("//tools:defs.bzl", "coppice_library")

package(default_visibility = ["//:data_and_above"])

coppice_library(
    name = "data",
    deps = [
        ":collating_loader",
        ":image_dataset",
        ":images",
        ":loader",
    ],
)

coppice_library(
    name = "dataset",
    srcs = ["dataset.cc"],
    hdrs = [
        "batch.h",
        "dataset.h",
    ],
    deps = [
        "//base:range",
        "//tensor",
    ],
)

coppice_library(
    name = "batching",
    srcs = [
        "loader_options.cc",
        "sampler.cc",
    ],
    hdrs = [
        "loader_options.h",
        "sampler.h",
    ],
    visibility = ["//visibility:private"],
    deps = [":dataset"],
)

coppice_library(
    name = "loader",
    srcs = [
        "batch_filler.cc",
        "batch_filler.h",
        "batch_slot.cc",
        "batch_slot.h",
        "loader.cc",
    ],
    hdrs = ["loader.h"],
    deps = [
        ":batching",
        "//tensor:trace",
    ],
)

coppice_library(
    name = "collating_loader",
    srcs = ["step_queue.cc"],
    hdrs = [
        "collating_loader.h",
        "step_queue.h",
    ],
    deps = [":batching"],
)

coppice_library(
    name = "image_dataset",
    srcs = [
        "image_dataset.cc",
        "image_pipeline.cc",
    ],
    hdrs = [
        "image_dataset.h",
        "image_pipeline.h",
    ],
    deps = [
        ":dataset",
        ":image_source",
        "//data/transforms",
    ],
)

coppice_library(
    name = "image_source",
    srcs = [
        "image_source.cc",
        "image_view.cc",
    ],
    hdrs = [
        "image_source.h",
        "image_splits.h",
        "image_view.h",
    ],
    deps = ["//base"],
)

coppice_library(
    name = "data_request",
    hdrs = ["data_request.h"],
    deps = ["//base"],
)

coppice_library(
    name = "images",
    srcs = [
        "embedded_sample.cc",
        "embedded_sample.h",
        "image_data.cc",
        ":embed_sample",
    ],
    hdrs = ["image_data.h"],
    deps = [
        ":data_request",
        ":image_source",
        "//data/formats:arrange",
        "//data/formats:cifar",
        "//data/formats:class_folders",
        "//data/formats:idx",
        "//data/formats:image_samples",
        "//data/formats:pack_reader",
    ],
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
    visibility = ["//visibility:private"],
)
