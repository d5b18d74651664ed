#include "data/formats/cifar.h"
#include "tests/data/formats/samples.h"
#include "tests/fuzz/fuzz_target.h"

namespace coppice::fuzz {

std::vector<std::string> seeds() {
  return {'\0' + test::cifar_record({3}) + test::cifar_record({9}),
          '\1' + test::cifar_record({19, 99}), '\2' + test::image_fixture("cifar_batch")};
}

void read(std::string_view input) {
  const int mode = take_mode(input);
  const int classes = mode % 2 == 0 ? 10 : 100;
  const std::string batch =
      mode / 2 % 2 == 0 ? std::string(input) : data::unpickle_cifar_batch("batch", input, classes);
  data::IdxSplit train;
  data::IdxSplit test;
  for (data::IdxSplit* split : {&train, &train, &test}) {
    data::append_cifar_batch("batch", batch, classes, *split);
  }
  use_splits(data::make_idx_splits(std::move(train), std::move(test), classes), mode);
}

}  // namespace coppice::fuzz
