#include "apps/commands/manifest.h"

#include <set>

#include "apps/commands/machine.h"
#include "apps/output/manifest_reader.h"
#include "apps/output/run_folder.h"
#include "apps/trainer/class_matching.h"
#include "apps/version.h"
#include "base/split.h"
#include "base/text.h"
#include "data/formats/test_copies.h"

namespace coppice::app {
namespace {

JsonObject object_of(const Facts& facts) {
  JsonObject object;
  for (const auto& [name, value] : facts) object.set(name, value);
  return object;
}

}  // namespace

JsonObject manifest_of(const Options& options, const Task& task) {
  JsonObject settings;
  for (const OptionSpec& option : all_options()) {
    if (option.is_in_recipe && option.applies_to(options.command)) {
      settings.set(std::string(option.name), option.get(options));
    }
  }
  JsonObject inputs;
  for (const auto& [name, digest] : task.inputs) inputs.set(name, digest);
  JsonObject manifest;
  manifest.set("format", kRunFolderFormat)
      .set("version", kVersion)
      .set("build", build_id())
      .set("command", std::string(spec_of(options.command).name))
      .set("machine", object_of(machine_facts(options)))
      .set("libraries", object_of(library_facts(options)))
      .set("data", JsonObject()
                       .set("description", task.splits.description)
                       .set("checksum", task.splits.checksum)
                       .set("train_images", task.train->size())
                       .set("test_images", task.test->size())
                       .set("test_copies", data::count_test_copies(task.splits))
                       .set("classes", task.spec.classes)
                       .set("class_names_sha256", checksum_of_class_names(task.splits.class_names)))
      .set("inputs", inputs)
      .set("options", settings)
      .set_texts("class_names", task.splits.class_names);
  return manifest;
}

void require_same_test_images(const std::string& run_folder, const Task& task) {
  const std::string before = manifest_texts(run_folder)["data.test_images"];
  if (before.empty() || before == std::to_string(task.test->size())) return;
  refuse_fmt(
      "--eval-limit: the levels of {} were scored on {} images, and the next would be on {}. Leave "
      "it out, and score any level on other images with 'eval'.",
      run_folder, before, task.test->size());
}

std::string warning_of_other_machine(const std::string& run_folder, const Options& options) {
  const std::set<std::string> deciding_bits = {"processor", "instruction_set", "compiler",
                                               "onednn",    "cublas",          "cudnn",
                                               "nccl",      "cuda_variables"};
  const auto recorded = manifest_texts(run_folder);
  std::vector<std::string> changes;
  const auto compare = [&](const char* section, const Facts& facts) {
    for (const auto& [name, now] : facts) {
      const auto before = recorded.find(fmt::format("{}.{}", section, name));
      if (deciding_bits.contains(name) && before != recorded.end() && before->second != now) {
        changes.push_back(fmt::format("{} was {}, and is {}", name, before->second, now));
      }
    }
  };
  compare("machine", machine_facts(options));
  compare("libraries", library_facts(options));
  if (changes.empty()) return "";
  return "warning: the run goes on, but may end on other bits than if it had not moved: " +
         join(changes, "; ");
}

}  // namespace coppice::app
