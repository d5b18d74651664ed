#include "data/formats/image_finder.h"
#include "data/formats/imagenet_labels.h"
#include "data/formats/shards.h"
#include "tests/data/formats/samples.h"
#include "tests/fuzz/fuzz_target.h"

// What gives labels to image files: a table, a WebDataset shard, or ImageNet's meta.mat.
namespace coppice::fuzz {

std::vector<std::string> seeds() {
  std::vector<std::string> inputs = {'\1' + test::shard(), '\1' + test::gzip(test::shard()),
                                     '\1' + test::image_fixture("shard_names.tar.gz"),
                                     '\2' + test::image_fixture("meta.mat")};
  for (const char* table : {"Title\n,id,label,split\n0,1,\"a, b\",train\n1,2.0,c,val\n",
                            "file;a;b\nx\\train\\01.jpg;1,0;0\nb.png;0;1\n",
                            "a/b.png big cat\n1.jpg dog\n", "a/b\ntest/1\n"}) {
    inputs.push_back('\0' + std::string(table));
  }
  return inputs;
}

void read(std::string_view input) {
  const int mode = take_mode(input);
  if (mode % 3 == 1) {
    const FileInMemory file(input);
    use_splits(data::open_shards("", {file.path()}), mode);
  } else if (mode % 3 == 2) {
    data::wordnet_ids_in(input);
  } else {
    const data::ImageFinder finder({"train/01.jpg", "train/2.jpg", "train/a/b.png", "test/1.jpg"});
    const auto names_image = [&](const std::string& cell) { return finder.has(cell); };
    finder.locate(data::parse_label_table("table", input, names_image), data::SplitName::kTrain);
  }
}

}  // namespace coppice::fuzz
