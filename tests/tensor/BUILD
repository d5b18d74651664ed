load("//tools:defs.bzl", "coppice_test")

coppice_test(
    name = "safetensors_test",
    data = glob(["fixtures/*.safetensors"]),
    deps = [
        "//tensor:safetensors",
        "//tensor/reference",
    ],
)
