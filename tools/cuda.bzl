"""Compiles CUDA kernels with nvcc, and holds the build settings for that."""

load("@coppice_cuda//:toolkit.bzl", "NVCC", "TOOLKIT_VERSION", "WHY_NO_TOOLKIT")
load("@rules_cc//cc:defs.bzl", "CcInfo", "cc_common")

HAS_CUDA_TOOLKIT = NVCC != None

def _skipped_without_config(constraint):
    return select({
        str(Label("//tools:with_cuda")): [],
        "//conditions:default": [str(Label(constraint))],
    })

def only_with_cuda():
    """A target_compatible_with value: Bazel skips the target unless --config=cuda is given."""
    return _skipped_without_config("//tools:needs_config_cuda")

def only_with_cuda_toolkit():
    """The same for a missing toolkit. Under --config=cuda that is an error, and nothing is skipped."""
    return [] if HAS_CUDA_TOOLKIT else _skipped_without_config("//tools:needs_cuda_toolkit")

_SettingInfo = provider("The value of a build setting.", fields = ["value"])

def _setting(ctx):
    return [_SettingInfo(value = ctx.build_setting_value)]

bool_setting = rule(implementation = _setting, build_setting = config.bool(flag = True))
list_setting = rule(implementation = _setting, build_setting = config.string_list(flag = True))

_NVCC_OPTIONS = [
    "--std=c++20",
    "-O3",
    "-DNDEBUG",
    "--Werror=all-warnings",
    "--ptxas-options=--warn-on-spills,--warning-as-error",
    "--compiler-options=-fPIC,-Wall,-Wextra,-Werror,-Wno-missing-field-initializers",
]

def _code_options(architectures):
    """Machine code for each architecture, and PTX of the newest for cards that are newer still."""
    numbers = [name[len("sm_"):] for name in architectures if name.startswith("sm_")]
    if not numbers or len(numbers) != len(architectures) or not "".join(numbers).isdigit():
        fail("--//tools:cuda_architectures takes a list such as sm_80,sm_90, not %s" % architectures)
    newest = max([int(number) for number in numbers])
    return [
        "--generate-code=arch=compute_%s,code=sm_%s" % (number, number)
        for number in numbers
    ] + ["--generate-code=arch=compute_%d,code=compute_%d" % (newest, newest)]

def _cuda_objects(ctx):
    if not HAS_CUDA_TOOLKIT:
        fail("--config=cuda cannot build, because " + WHY_NO_TOOLKIT)
    host_compiler = ctx.attr._cc_toolchain[cc_common.CcToolchainInfo].compiler_executable
    headers = depset(
        ctx.files.hdrs,
        transitive = [dep[CcInfo].compilation_context.headers for dep in ctx.attr.deps],
    )
    options = _NVCC_OPTIONS + _code_options(ctx.attr._architectures[_SettingInfo].value) + [
        "--compiler-bindir=" + host_compiler,
        "--include-path=" + (ctx.label.workspace_root or "."),
    ]
    objects = []
    for source in ctx.files.srcs:
        output = ctx.actions.declare_file("%s/%s.o" % (ctx.label.name, source.basename))
        ctx.actions.run(
            executable = NVCC,
            arguments = options + ["--compile", source.path, "--output-file", output.path],
            inputs = depset([source], transitive = [headers]),
            outputs = [output],
            env = {
                "PATH": host_compiler.rpartition("/")[0] + ":/usr/bin:/bin",
                # Unused, but a toolkit that is upgraded in place must not hit the cache.
                "COPPICE_NVCC_VERSION": TOOLKIT_VERSION,
            },
            mnemonic = "Nvcc",
            progress_message = "Compiling %s with nvcc" % source.short_path,
        )
        objects.append(output)
    return [DefaultInfo(files = depset(objects))]

cuda_objects = rule(
    doc = "Object files for the srcs of a cc_library. Warnings and register spills are errors.",
    implementation = _cuda_objects,
    attrs = {
        "deps": attr.label_list(providers = [CcInfo], doc = "Libraries whose headers are used."),
        "hdrs": attr.label_list(allow_files = [".h"]),
        "srcs": attr.label_list(allow_files = [".cu"]),
        "_architectures": attr.label(default = Label("//tools:cuda_architectures")),
        "_cc_toolchain": attr.label(default = "@bazel_tools//tools/cpp:current_cc_toolchain"),
    },
)

def _link_only(ctx):
    merged = cc_common.merge_cc_infos(cc_infos = [dep[CcInfo] for dep in ctx.attr.deps])
    return [CcInfo(linking_context = merged.linking_context)]

link_only = rule(
    doc = "Links deps, but hides their include paths, so --config=cuda recompiles nothing above.",
    implementation = _link_only,
    attrs = {"deps": attr.label_list(providers = [CcInfo])},
)
