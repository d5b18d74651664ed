workspace(name = "coppice")

load("//third_party:repositories.bzl", "coppice_repositories", "offline_default_repositories")

offline_default_repositories()

coppice_repositories()
