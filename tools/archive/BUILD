exports_files(
    [
        "licences.sh",
        "pack.sh",
    ],
    visibility = ["//:__pkg__"],
)
