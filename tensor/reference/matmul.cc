#include <vector>

#include "tensor/reference/elements.h"
#include "tensor/reference/families.h"
#include "tensor/reference/table.h"

namespace coppice::reference {
namespace {

class Matmul final : public kernel::MatmulKernels {
  void run(const kernel::Matmul& call) override {
    const int64_t batch = call.output.shape[0];
    const int64_t m = call.output.shape[1];
    const int64_t n = call.output.shape[2];
    const int64_t k = call.a.shape[2];
    const std::vector<double> a = read<double>(call.a);
    const std::vector<double> b = read<double>(call.b);
    Table output(batch * m, n);
    for (int64_t i = 0; i < batch; ++i) {
      output.middleRows(i * m, m) =
          product(Table::Map(a.data() + i * m * k, m, k), Table::Map(b.data() + i * k * n, k, n));
    }
    store(call.output, std::move(output));
  }
};

}  // namespace

std::unique_ptr<kernel::MatmulKernels> make_matmul() { return std::make_unique<Matmul>(); }

}  // namespace coppice::reference
