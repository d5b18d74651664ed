#pragma once

#include "autograd/modes.h"
#include "base/error.h"

namespace coppice {

// While it lives, ops belong to the layer of this name: on the tape, in a traced graph, and on the
// timeline's "layer" track. A null name changes nothing.
class LayerScope {
 public:
  LayerScope(Runtime& runtime, const LayerName& name);
  LayerScope(const LayerScope&) = delete;
  LayerScope& operator=(const LayerScope&) = delete;
  ~LayerScope();

  // Returns function(). An Error or InputError from it starts with the innermost layer's name.
  template <class Function>
  auto run(const Function& function) const {
    try {
      return function();
    } catch (const Error& error) {
      throw_named(error);
      throw;
    }
  }

 private:
  void throw_named(const Error& error) const;

  Runtime& runtime_;
  AutogradModes* modes_ = nullptr;  // Null if it changes nothing.
  LayerName outer_;
  bool has_span_ = false;
};

}  // namespace coppice
