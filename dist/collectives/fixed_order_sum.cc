#include "dist/collectives/fixed_order_sum.h"

#include <algorithm>
#include <map>

#include "base/text.h"
#include "dist/collectives/custom_collective.h"
#include "tensor/backend/backend.h"

namespace coppice::dist {
namespace {

Tensor part_of(const Tensor& flat, const Range& range) {
  return flat.slice(0, range.begin, range.end);
}

class TreeSum {
 public:
  TreeSum(const ProcessGroup& group, const std::vector<Tensor>& terms, int64_t shards)
      : rank_(group.rank()), world_size_(group.size()), shards_(shards), terms_(terms) {
    int64_t rows = 0;
    for (int rank = 0; rank < world_size_; ++rank) {
      subtrees_.push_back(subtrees_within(Range{0, shards}.part(rank, world_size_), shards));
      for (const Range& subtree : subtrees_.back()) rows_[subtree.begin] = {subtree.end, rows++};
    }
    // On the host a segment should stay in the cache. On a GPU each costs a call to NCCL.
    Runtime& runtime = group.runtime();
    const int64_t segment = runtime.device().is_host() ? 64 << 10 : 4 << 20;
    const DType dtype = terms.back().dtype();
    inbox_ = Tensor::empty(runtime, {rows, std::min(segment, chunk(0).size())},
                           {.dtype = dtype, .purpose = Purpose::kCommunication});
    sums_ = accumulator_of(dtype) == dtype
                ? inbox_
                : inbox_.empty_like(accumulator_of(dtype), Purpose::kCommunication);
  }

  std::vector<Tensor> tensors() const {
    std::vector<Tensor> all = terms_;
    all.insert(all.end(), {inbox_, sums_});
    return all;
  }

  void queue(const CollectiveContext& context) {
    for (offset_ = 0; offset_ < chunk(0).size(); offset_ += inbox_.size(1)) {
      exchange_segments(context);
      const Tensor sum = add_up(context.stream, {0, shards_});
      context.stream.launch(
          kernel::Copy{.input = sum, .output = part_of(terms_.back(), segment(rank_))});
    }
    for (int distance = 1; distance < world_size_; ++distance) {
      context.transport.send_receive(
          context.stream, part_of(terms_.back(), chunk(rank_)), neighbour(distance),
          part_of(terms_.back(), chunk(neighbour(-distance))), neighbour(-distance));
    }
  }

 private:
  struct Row {
    int64_t end;  // Of the subtree.
    int64_t index;
  };

  int neighbour(int distance) const { return (rank_ + world_size_ + distance) % world_size_; }
  Range chunk(int rank) const { return Range{0, terms_.back().count()}.part(rank, world_size_); }
  Range segment(int rank) const {
    const Range whole = chunk(rank);
    const int64_t begin = std::min(whole.begin + offset_, whole.end);
    return {begin, std::min(begin + inbox_.size(1), whole.end)};
  }
  Tensor row_of(const Tensor& table, const Range& subtree) const {
    return table.select(0, rows_.at(subtree.begin).index).slice(0, 0, segment(rank_).size());
  }

  void exchange_segments(const CollectiveContext& context) const {
    const Tensor nothing = part_of(terms_.back(), {});
    for (int distance = 1; distance < world_size_; ++distance) {
      const int to = neighbour(distance);
      const int from = neighbour(-distance);
      const std::vector<Range>& theirs = subtrees_[from];
      for (size_t i = 0; i < std::max(terms_.size(), theirs.size()); ++i) {
        context.transport.send_receive(
            context.stream, i < terms_.size() ? part_of(terms_[i], segment(to)) : nothing, to,
            i < theirs.size() ? row_of(inbox_, theirs[i]) : nothing, from);
      }
    }
  }

  // The present segment of one rank's term, in the dtype of the sums.
  Tensor term(Stream& stream, const Range& subtree) const {
    const std::vector<Range>& own = subtrees_[rank_];
    const auto mine = std::ranges::find(own, subtree);
    Tensor values = mine != own.end() ? part_of(terms_[mine - own.begin()], segment(rank_))
                                      : row_of(inbox_, subtree);
    if (values.dtype() == sums_.dtype()) return values;
    Tensor widened = row_of(sums_, subtree);
    stream.launch(kernel::Copy{.input = values, .output = widened});
    return widened;
  }

  Tensor add_up(Stream& stream, const Range& node) const {
    if (rows_.at(node.begin).end == node.end) return term(stream, node);
    Tensor left = add_up(stream, node.part(0, 2));
    const Tensor right = add_up(stream, node.part(1, 2));
    stream.launch(
        kernel::Binary{.op = kernel::BinaryOp::kAdd, .a = left, .b = right, .output = left});
    return left;
  }

  const int rank_;
  const int world_size_;
  const int64_t shards_;
  const std::vector<Tensor>& terms_;
  std::vector<std::vector<Range>> subtrees_;  // Of each rank.
  std::map<int64_t, Row> rows_;               // By a subtree's first shard.
  Tensor inbox_;                              // A segment of each term of each rank.
  Tensor sums_;                               // The inbox, unless that is bf16.
  int64_t offset_ = 0;                        // Of the present segment, in each chunk.
};

}  // namespace

Work start_tree_sum(ProcessGroup& group, const std::vector<Tensor>& terms, int64_t shards) {
  if (group.size() == 1) return {};
  for (const Tensor& term : terms) term.mark_changed();
  TreeSum sum(group, terms, shards);
  return start_collective(group,
                          fmt::format("the sum over {} shards of {} {}", shards,
                                      terms.back().dtype(), terms.back().shape()),
                          sum.tensors(),
                          [&sum](const CollectiveContext& context) { sum.queue(context); });
}

std::vector<Range> subtrees_within(const Range& part, int64_t shards) {
  std::vector<Range> found;
  for (int64_t next = part.begin; next < part.end; next = found.back().end) {
    Range node{0, shards};
    while (node.begin != next || node.end > part.end) {
      node = node.part(next < node.part(0, 2).end ? 0 : 1, 2);
    }
    found.push_back(node);
  }
  return found;
}

FixedOrderSum::FixedOrderSum(const Tensor& term, int64_t shards, const ProcessGroup& group)
    : term_(term), shards_(shards), own_(Range{0, shards}.part(group.rank(), group.size())) {
  for (int64_t shard = own_.begin; shard < own_.end; ++shard) {
    if (subtrees_before(shard) > spares_.size()) {
      spares_.push_back(term.empty_like(term.dtype(), Purpose::kGradients));
    }
  }
}

size_t FixedOrderSum::subtrees_before(int64_t shard) const {
  return subtrees_within({own_.begin, shard}, shards_).size();
}

size_t FixedOrderSum::merge(int64_t shard) const {
  const size_t others = subtrees_before(shard + 1) - 1;
  for (size_t held = subtrees_before(shard); held > others; --held) {
    term_.add_in_place(spares_[held - 1]);
  }
  return others;
}

void FixedOrderSum::set_aside(int64_t shard) const { spares_[merge(shard)].copy_from(term_); }

Work FixedOrderSum::start(ProcessGroup& group) const {
  std::vector<Tensor> terms = spares_;
  terms.resize(merge(own_.end - 1));
  terms.push_back(term_);
  return start_tree_sum(group, terms, shards_);
}

}  // namespace coppice::dist
