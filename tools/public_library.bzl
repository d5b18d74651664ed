"""A library that shows its users nothing but its public headers."""

load("@rules_cc//cc:defs.bzl", "CcInfo", "cc_common")

def _public_library(ctx):
    library = ctx.attr.library[CcInfo]
    own_headers = [
        header
        for header in library.compilation_context.headers.to_list()
        if header.is_source and header.owner.workspace_name == ctx.label.workspace_name
    ]
    root = ctx.label.workspace_root + "/" if ctx.label.workspace_root else ""
    outputs = []
    for header in ctx.files.hdrs:
        output = ctx.actions.declare_file("include/" + header.owner.name)
        ctx.actions.run_shell(
            inputs = own_headers + [ctx.file._script],
            outputs = [output],
            arguments = [ctx.file._script.path, root, header.owner.name, output.path],
            command = 'awk -f "$1" -v root="$2" -v header="$3" >"$4"',
            mnemonic = "InlineHeaders",
            use_default_shell_env = True,
        )
        outputs.append(output)
    headers = cc_common.create_compilation_context(
        headers = depset(outputs),
        includes = depset([ctx.bin_dir.path + "/" + root + "include"]),
    )
    return [
        DefaultInfo(files = depset(outputs)),
        CcInfo(compilation_context = headers, linking_context = library.linking_context),
    ]

public_library = rule(
    doc = """Links `library`, but passes on none of its headers or include paths.

Users get a copy of each of `hdrs` with the internal headers pasted in. So there is no internal
path for them to include, or for a file of theirs to shadow. It belongs in the root package.""",
    implementation = _public_library,
    attrs = {
        "hdrs": attr.label_list(allow_files = [".h"], doc = "The public ones of its headers."),
        "library": attr.label(providers = [CcInfo]),
        "_script": attr.label(
            default = Label("//tools:inline_headers.awk"),
            allow_single_file = True,
        ),
    },
)
