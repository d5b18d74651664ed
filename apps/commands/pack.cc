#include <unistd.h>

#include <filesystem>
#include <fstream>

#include "apps/cli/console.h"
#include "apps/cli/options.h"
#include "apps/commands/commands.h"
#include "apps/job/job.h"
#include "apps/tasks/images.h"
#include "base/error.h"
#include "base/text.h"
#include "data/formats/pack_writer.h"
#include "data/formats/shards.h"
#include "data/formats/table_folder.h"
#include "dist/system/limits.h"

namespace coppice::app {
namespace {

// Only an earlier pack is ever replaced.
void check_destination(const Options& options) {
  namespace fs = std::filesystem;
  const std::string& path = options.pack_file;
  std::error_code error;
  if (!fs::exists(path, error) && !path.ends_with('/')) return;
  if (!fs::is_regular_file(path, error)) {
    refuse_fmt("{}: is not a file. Give the name of the file to write, such as data.pack.", path);
  }
  if (fs::equivalent(path, options.data, error)) {
    refuse_fmt("{}: is also the source, which packing would degrade. Give another name.", path);
  }
  std::string start(data::kPackMagic.size(), '\0');
  std::ifstream(path).read(start.data(), std::ssize(start));
  if (start != data::kPackMagic && fs::file_size(path, error) > 0) {
    refuse_fmt("{}: holds something other than a pack. Give another name.", path);
  }
}

// The images of a table or a shard are named from its folder.
std::string root_of(const std::string& source) {
  if (data::is_table(source) || data::is_tar(source))
    return source.substr(0, source.rfind('/') + 1);
  return source.substr(0, source.find_last_not_of('/') + 1) + '/';
}

}  // namespace

int pack_command(const Invocation& invocation, const std::vector<std::string>& paths,
                 Options options) {
  if (paths.size() > 2) {
    refuse_fmt(
        "pack: takes two paths, so '{}' is one too many. For several shards, give their folder.",
        paths[2]);
  }
  if (!paths.empty()) options.data = paths[0];
  if (paths.size() > 1) options.pack_file = paths[1];
  if (options.data.empty() || options.pack_file.empty()) {
    refuse_input("pack: needs the data and the file to write, as in: pack imagenet imagenet.pack");
  }
  // Under a launcher, one rank's pack serves all.
  if (invocation.membership && invocation.membership->rank != 0) return 0;
  check_destination(options);
  const data::ImageSplits splits = open_data(options, invocation.extensions);
  const bool is_jpeg =
      options.records == Records::kAuto ? splits.are_photos : options.records == Records::kJpeg;
  const int64_t images = splits.train->size() + splits.test->size();
  Console console(STDOUT_FILENO);
  console.print(fmt::format("Packing {}: {} images of {} classes, as {} records",
                            splits.description, with_commas(images), with_commas(splits.classes),
                            is_jpeg ? "JPEG" : "raw"));

  ProgressMeter meter(console, {.label = "pack", .total = images});
  const data::PackOptions pack{
      .records = {.kind = is_jpeg ? data::RecordKind::kJpeg : data::RecordKind::kRaw,
                  .max_side = options.max_side,
                  .quality = static_cast<int>(options.quality)},
      .threads = static_cast<int>(options.threads.value_or(dist::usable_cores())),
      .root = root_of(options.data),
      .on_image = [&] { meter.advance(1); },
      .on_bad_image =
          [&](const data::BadImage& error) {
            if (options.bad_images != BadImages::kSkip) {
              refuse_fmt("{} To go on without it, give --bad-images skip.", error.what());
            }
            console.print(fmt::format("Skipped {}", error.what()));
          }};
  const data::PackResult result = data::write_pack(splits, options.pack_file, pack);

  const int64_t skipped = images - result.train_images - result.test_images;
  console.print(fmt::format("Wrote {} ({}): {} training and {} test images{}", options.pack_file,
                            readable_bytes(result.bytes), with_commas(result.train_images),
                            with_commas(result.test_images),
                            skipped > 0 ? fmt::format("; skipped {}", with_commas(skipped)) : ""));
  return 0;
}

}  // namespace coppice::app
