#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "base/error.h"
#include "data/loader.h"
#include "data/ordered_queue.h"
#include "data/sampler.h"

namespace coppice::data {

// A loader for samples of varying size, such as trees or sentences. Its workers read the samples of
// each shard, and pass them to the user's collate function:
//
//   CollatingLoader<Tree, Forest> loader(runtime, {trees.size(), read_tree}, plant, {32});
//   loader.start({.shuffle = true, .key = key, .epoch = epoch});
//   while (auto step = loader.next()) train_on(step->shards[0], step->global_size);
//
// Order, shards and random numbers are those of Loader. Several threads call `get` and `collate` at
// once, so neither may touch the runtime: they make host data, and the caller makes tensors of it.
// A worker makes a whole step, so no more than `prefetch` of them are busy at a time.
template <class Item, class Collated = std::vector<Item>>
class CollatingLoader {
 public:
  struct Source {
    int64_t size;
    std::function<Item(int64_t index, Random& random)> get;
  };
  // The vector is empty for an empty shard. std::identity() keeps it as it is.
  using Collate = std::function<Collated(std::vector<Item>)>;

  // This rank's part of one step. It is the caller's to keep.
  struct Step {
    std::vector<Collated> shards;  // Those that this rank owns: one, by default.
    int64_t size = 0;              // Samples on this rank.
    int64_t global_size = 0;       // On all ranks together.
    int64_t step = 0;              // Within the epoch.
    int64_t first_place = 0;
  };

  CollatingLoader(Runtime& runtime, Source source, Collate collate, const Batching& batching,
                  const LoaderOptions& options = {})
      : source_(std::move(source)), collate_(std::move(collate)), sampler_(source_.size, batching) {
    if (options.on_bad_sample != OnBadSample::kFail) {
      fail(
          "CollatingLoader: cannot skip samples. Catch the error in get(), and drop it in "
          "collate.");
    }
    check_loader_options(options);
    queue_.emplace(runtime.ledger(), "loader", options.workers, options.prefetch,
                   [this](int64_t step, int) { return make(step); });
  }

  int64_t step_count() const { return sampler_.step_count(); }

  // Begins an epoch, and drops what is left of the last one.
  void start(const EpochPlan& plan = {}) {
    queue().cancel();
    sampler_.start(plan);
    queue().start({plan.first_step, step_count()});
    was_started_ = true;
  }

  // Nothing once the epoch is over. If `get` or `collate` threw, so does this, and the epoch is
  // over.
  std::optional<Step> next() {
    if (!was_started_) fail("CollatingLoader::next: no epoch has begun. Call start() first.");
    const OrderedQueue::Result made = queue().pop();
    if (!made) return std::nullopt;
    return std::move(*static_cast<Step*>(made.get()));
  }

  // Stops the workers. May be called twice.
  void close() { queue_.reset(); }

 private:
  OrderedQueue& queue() {
    if (!queue_) fail("a loader was used after it closed");
    return *queue_;
  }

  std::shared_ptr<Step> make(int64_t step) const {
    const Range own = sampler_.own_places(step);
    auto made = std::make_shared<Step>(
        Step{{}, own.size(), sampler_.step_places(step).size(), step, own.begin});
    for (int64_t shard = sampler_.own_shards().begin; shard < sampler_.own_shards().end; ++shard) {
      const Range places = sampler_.shard_places(step, shard);
      std::vector<Item> items;
      for (int64_t place = places.begin; place < places.end; ++place) items.push_back(read(place));
      made->shards.push_back(collate_(std::move(items)));
    }
    return made;
  }

  Item read(int64_t place) const {
    const int64_t index = sampler_.index_at(place);
    Random random = sampler_.random_at(place);
    try {
      return source_.get(index, random);
    } catch (const InputError& error) {
      refuse_input("sample ", index, ": ", error.what());
    } catch (const std::exception& error) {
      fail("sample ", index, ": ", error.what());
    }
  }

  const Source source_;
  const Collate collate_;
  Sampler sampler_;
  bool was_started_ = false;
  std::optional<OrderedQueue> queue_;  // Last, so that its threads stop first.
};

}  // namespace coppice::data
