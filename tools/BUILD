load(":cuda.bzl", "bool_setting", "list_setting")

package(default_visibility = ["//:internal"])

exports_files(
    [
        "embed_files.sh",
        "inline_headers.awk",
    ],
    visibility = ["//:internal"],
)

config_setting(
    name = "fastbuild",
    values = {"compilation_mode": "fastbuild"},
    visibility = ["//:internal"],
)

# --config=cuda sets this.
bool_setting(
    name = "cuda",
    build_setting_default = False,
)

config_setting(
    name = "with_cuda",
    flag_values = {":cuda": "true"},
    visibility = ["//:internal"],
)

# --config=mpi sets this.
bool_setting(
    name = "mpi",
    build_setting_default = False,
)

config_setting(
    name = "with_mpi",
    flag_values = {":mpi": "true"},
    visibility = ["//:internal"],
)

# For a quicker build, name only your card: --//tools:cuda_architectures=sm_90
list_setting(
    name = "cuda_architectures",
    build_setting_default = [
        "sm_75",
        "sm_80",
        "sm_90",
    ],
)

# No platform has this value, so Bazel skips the targets that ask for it, and names it as the cause.
constraint_setting(name = "skipped_because")

constraint_value(
    name = "needs_config_cuda",
    constraint_setting = ":skipped_because",
)

constraint_value(
    name = "needs_no_config_cuda",
    constraint_setting = ":skipped_because",
)

constraint_value(
    name = "needs_cuda_toolkit",
    constraint_setting = ":skipped_because",
)

constraint_value(
    name = "needs_config_mpi",
    constraint_setting = ":skipped_because",
)
