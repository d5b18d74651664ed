#include <cstdint>
#include <cstdlib>

#include "base/file.h"
#include "base/text.h"
#include "tests/fuzz/fuzz_target.h"

// Adds the seeds to the corpus that tools/fuzz names.
extern "C" int LLVMFuzzerInitialize(int*, char***) {
  const char* corpus = std::getenv("COPPICE_FUZZ_CORPUS");
  if (corpus == nullptr) return 0;
  int number = 0;
  for (const std::string& seed : coppice::fuzz::seeds()) {
    coppice::replace_file(fmt::format("{}/seed-{}", corpus, number++), seed);
  }
  return 0;
}

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* bytes, size_t size) {
  coppice::fuzz::is_accepted({reinterpret_cast<const char*>(bytes), size});
  return 0;
}
