#pragma once

#include <functional>
#include <memory>
#include <utility>
#include <vector>

namespace coppice {

// Keeps a callback registered for as long as it lives.
using Hook = std::shared_ptr<void>;

template <class Signature>
class HookList {
 public:
  using Callback = std::function<Signature>;

  [[nodiscard]] Hook add(Callback callback) {
    std::erase_if(callbacks_, [](const auto& entry) { return entry.expired(); });
    auto hook = std::make_shared<Callback>(std::move(callback));
    callbacks_.push_back(hook);
    return hook;
  }

  // A copy, in order of registration, so that a callback may add or drop hooks.
  std::vector<std::shared_ptr<Callback>> live() const {
    std::vector<std::shared_ptr<Callback>> hooks;
    for (const auto& entry : callbacks_) {
      if (auto hook = entry.lock()) hooks.push_back(std::move(hook));
    }
    return hooks;
  }

 private:
  std::vector<std::weak_ptr<Callback>> callbacks_;
};

}  // namespace coppice
