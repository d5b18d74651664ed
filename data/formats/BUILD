load("//tools:defs.bzl", "coppice_library")

package(default_visibility = ["//:data_and_above"])

coppice_library(
    name = "decoding",
    srcs = ["decoding.cc"],
    hdrs = ["decoding.h"],
    visibility = ["//visibility:private"],
    deps = ["//data:image_source"],
)

coppice_library(
    name = "codecs",
    srcs = [
        "image_file.cc",
        "jpeg_decoder.cc",
        "jpeg_encoder.cc",
        "jpeg_errors.cc",
        "jpeg_errors.h",
        "orientation.cc",
        "png_decoder.cc",
        "png_decoder.h",
    ],
    hdrs = [
        "image_file.h",
        "jpeg_decoder.h",
        "jpeg_encoder.h",
        "orientation.h",
    ],
    deps = [
        ":decoding",
        "//third_party:jpeg",
        "//third_party:png",
    ],
)

coppice_library(
    name = "fit_image",
    srcs = ["fit_image.cc"],
    hdrs = ["fit_image.h"],
    visibility = ["//visibility:private"],
    deps = [
        ":decoding",
        "//data/transforms",
    ],
)

coppice_library(
    name = "pixel_moments",
    srcs = ["pixel_moments.cc"],
    hdrs = ["pixel_moments.h"],
    visibility = ["//visibility:private"],
    deps = ["//data:image_source"],
)

coppice_library(
    name = "selection",
    srcs = ["selection.cc"],
    hdrs = ["selection.h"],
    deps = ["//data:image_source"],
)

coppice_library(
    name = "image_samples",
    srcs = ["image_samples.cc"],
    hdrs = ["image_samples.h"],
    deps = [
        ":decoding",
        ":pixel_moments",
        ":selection",
        "//base:sha256",
    ],
)

coppice_library(
    name = "test_copies",
    srcs = ["test_copies.cc"],
    hdrs = ["test_copies.h"],
    deps = [
        ":decoding",
        "//base:sha256",
        "//data:image_source",
    ],
)

coppice_library(
    name = "arrange",
    srcs = [
        "arrange.cc",
        "class_order.cc",
    ],
    hdrs = [
        "arrange.h",
        "class_order.h",
    ],
    deps = [
        ":image_samples",
        ":selection",
        "//base:sha256",
        "//data:data_request",
        "//data:image_source",
        "//tensor:types",
    ],
)

coppice_library(
    name = "idx",
    srcs = [
        "gzip_reader.cc",
        "gzip_reader.h",
        "idx_array.cc",
        "idx_folder.cc",
        "idx_images.cc",
    ],
    hdrs = [
        "idx_array.h",
        "idx_folder.h",
        "idx_images.h",
    ],
    deps = [
        ":decoding",
        ":pixel_moments",
        "//base:sha256",
        "//tensor:types",
        "//third_party:zlib",
    ],
)

coppice_library(
    name = "cifar",
    srcs = ["cifar.cc"],
    hdrs = ["cifar.h"],
    deps = [":idx"],
)

coppice_library(
    name = "class_folders",
    srcs = ["class_folders.cc"] + glob(["folder_*"]),
    hdrs = ["class_folders.h"],
    deps = [
        ":arrange",
        ":codecs",
        ":fit_image",
        ":image_samples",
    ],
)

coppice_library(
    name = "pack_reader",
    srcs = [
        "mapped_file.cc",
        "mapped_file.h",
        "pack_index.cc",
        "pack_layout.cc",
        "pack_reader.cc",
    ],
    hdrs = [
        "pack_index.h",
        "pack_layout.h",
        "pack_reader.h",
    ],
    deps = [
        ":codecs",
        "//base:sha256",
        "//third_party:zlib",
    ],
)

coppice_library(
    name = "pack_writer",
    srcs = [
        "ordered_work.h",
        "pack_record.cc",
        "pack_writer.cc",
        "staged_file.cc",
        "staged_file.h",
    ],
    hdrs = [
        "pack_record.h",
        "pack_writer.h",
    ],
    deps = [
        ":fit_image",
        ":pack_reader",
        ":test_copies",
    ],
)
