#include "apps/run/hub.h"

#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <filesystem>
#include <optional>

#include "apps/cli/console.h"
#include "apps/run/run_folder.h"
#include "apps/run/weights_file.h"
#include "base/file.h"
#include "base/strings.h"
#include "base/text.h"
#include "dist/system/environment.h"

namespace coppice::app {
namespace {

namespace fs = std::filesystem;
using Words = std::vector<std::string>;

// The better come first.
constexpr std::array<std::string_view, 4> kWeightsFiles = {
    "model.safetensors", "model.safetensors.index.json", "pytorch_model.bin",
    "pytorch_model.bin.index.json"};

struct Repository {
  std::string owner;
  std::string name;
  std::string revision = "main";
};

// Such a word is safe in a path, and cannot be taken for a flag.
bool is_word(const std::string& text) {
  const auto is_plain = [](unsigned char letter) {
    return std::isalnum(letter) != 0 || letter == '-' || letter == '_' || letter == '.';
  };
  return !text.empty() && text[0] != '-' && text[0] != '.' && std::ranges::all_of(text, is_plain);
}

std::optional<Repository> repository_named(std::string text) {
  // A run records its snapshot's path, and may be resumed where the cache is another.
  if (const Words parts = split(text, '/'); parts.size() > 4 && parts.end()[-3] == "snapshots" &&
                                            parts.end()[-4].starts_with("models--") &&
                                            std::ranges::count(kWeightsFiles, parts.back()) > 0) {
    text = parts.end()[-4].substr(8) + '@' + parts.end()[-2];
    if (const size_t at = text.find("--"); at != text.npos) text.replace(at, 2, "/");
  }
  const Words halves = split(text, '@');
  Words words = split(halves[0], '/');
  if (words.size() != 2 || halves.size() > 2) return {};
  words.push_back(halves.size() == 2 ? halves[1] : "main");
  const Words endings = {".safetensors", ".pth", ".pt", ".ckpt", ".bin", ".tar", ".json", ".onnx"};
  if (!std::ranges::all_of(words, is_word) ||
      std::ranges::count(endings, fs::path(words[1]).extension().native()) > 0) {
    return {};
  }
  return Repository{words[0], words[1], words[2]};
}

// As huggingface_hub finds it.
fs::path cache_folder() {
  for (const auto& [variable, below] : {std::pair{"HF_HUB_CACHE", ""},
                                        {"HUGGINGFACE_HUB_CACHE", ""},
                                        {"HF_HOME", "/hub"},
                                        {"XDG_CACHE_HOME", "/huggingface/hub"}}) {
    std::string folder = dist::variable(variable);
    if (folder.starts_with("~/")) folder.replace(0, 1, dist::variable("HOME"));
    if (!folder.empty()) return folder + below;
  }
  return dist::variable("HOME") + "/.cache/huggingface/hub";
}

// It need not exist.
fs::path snapshot_of(const Repository& repository) {
  const fs::path folder =
      cache_folder() / fmt::format("models--{}--{}", repository.owner, repository.name);
  const fs::path reference = folder / "refs" / repository.revision;
  const std::string commit = is_there(reference) ? read_file(reference, 1024) : repository.revision;
  return folder / "snapshots" / commit.substr(0, commit.find_first_of("\r\n"));
}

bool has_weights(const fs::path& snapshot) {
  const std::string weights = weights_in_folder(snapshot);
  return is_there(weights) && std::ranges::all_of(files_of_weights(weights), is_there);
}

// Python's libraries fetch only the files that they use, and the configs say how images are
// prepared.
bool is_whole(const fs::path& snapshot) {
  const fs::path config = snapshot / "config.json";
  return has_weights(snapshot) && is_there(config) &&
         (is_there(snapshot / "preprocessor_config.json") ||
          read_file(config, kMaxManifestBytes).find("\"model_type\"") == std::string::npos);
}

void download(const Repository& repository, const std::string& pattern, const std::string& given) {
  Words words = {"hf", "download", repository.owner + '/' + repository.name, "*.json", pattern};
  if (repository.revision != "main") words.insert(words.end(), {"--revision", repository.revision});
  Words quoted;
  std::vector<char*> arguments;
  for (std::string& word : words) {
    quoted.push_back(shell_quoted(word));
    arguments.push_back(word.data());
  }
  arguments.push_back(nullptr);
  const std::string command = join(quoted, " ");

  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, STDERR_FILENO,
                                   STDOUT_FILENO);  // Not among the results.
  pid_t client = 0;
  const int error = posix_spawnp(&client, "hf", &actions, nullptr, arguments.data(), environ);
  posix_spawn_file_actions_destroy(&actions);
  if (error != 0) {
    refuse_fmt(
        "{}: is no file, and {} does not have that model whole. Install Hugging Face's client with "
        "`pip install huggingface_hub`, and run:\n  {}",
        given, cache_folder(), command);
  }
  Console(STDERR_FILENO).print("Running " + command);
  int status = -1;
  while (waitpid(client, &status, 0) < 0 && errno == EINTR) continue;
  if (status == 0) return;
  refuse_fmt(
      "{}: is no file, and could not be downloaded. Check the name and the network, with:\n  {}",
      given, command);
}

}  // namespace

std::string weights_in_folder(const std::string& folder) {
  for (const std::string_view name : kWeightsFiles) {
    if (is_there(fs::path(folder) / name)) return fs::path(folder) / name;
  }
  return fs::path(folder) / kWeightsFiles.front();
}

std::string weights_from_hub(const std::string& name) {
  const std::optional<Repository> repository = repository_named(name);
  if (!repository) return "";
  const auto snapshot = [&] { return snapshot_of(*repository); };
  // A slip in the name of something in a folder that exists is no reason to go to the network.
  if (!is_there(snapshot()) && name.starts_with(repository->owner) && is_there(repository->owner))
    return "";
  if (!is_whole(snapshot())) download(*repository, "model*.safetensors", name);
  if (!has_weights(snapshot())) download(*repository, "pytorch_model*.bin", name);
  if (has_weights(snapshot())) return weights_in_folder(snapshot());
  refuse_fmt(
      "{}: has no model.safetensors or pytorch_model.bin in {}. Download its weights, and name "
      "that file.",
      name, snapshot());
}

}  // namespace coppice::app
