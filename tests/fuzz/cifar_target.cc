#include "data/formats/cifar.h"
#include "tests/data/formats/samples.h"
#include "tests/fuzz/fuzz_target.h"

namespace coppice::fuzz {

std::vector<std::string> seeds() {
  return {'\0' + test::cifar_record({3}) + test::cifar_record({9}),
          '\1' + test::cifar_record({19, 99})};
}

void read(std::string_view input) {
  const int mode = take_mode(input);
  const int classes = mode % 2 == 0 ? 10 : 100;
  data::IdxSplit train;
  data::IdxSplit test;
  for (data::IdxSplit* split : {&train, &train, &test}) {
    data::append_cifar_batch("batch", input, classes, *split);
  }
  use_splits(data::make_idx_splits(std::move(train), std::move(test), classes), mode);
}

}  // namespace coppice::fuzz
