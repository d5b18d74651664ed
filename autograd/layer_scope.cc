#include "autograd/layer_scope.h"

#include <string>
#include <typeinfo>
#include <utility>

#include "tensor/trace.h"

namespace coppice {
namespace {

constexpr const char* kTrack = "layer";

// The last message that was given a layer's name, so that the layers around it add none.
struct NamedError {
  std::string message;
};

}  // namespace

LayerScope::LayerScope(Runtime& runtime, const LayerName& name) : runtime_(runtime) {
  if (!name) return;
  auto& modes = runtime.state<AutogradModes>();
  if (name == modes.layer) return;
  if (const Trace& trace = Trace::of(runtime); trace.is_on()) {
    trace.begin(runtime.stream(), {kTrack, Activity::kKernel, *name});
    has_span_ = true;
  }
  modes_ = &modes;
  outer_ = std::exchange(modes.layer, name);
}

LayerScope::~LayerScope() {
  if (modes_ != nullptr) modes_->layer = std::move(outer_);
  if (has_span_) close_quietly([this] { Trace::of(runtime_).end(runtime_.stream(), kTrack); });
}

// Other types pass as they are. A peer's failure, say, is not the fault of the layer that met it.
void LayerScope::throw_named(const Error& error) const {
  const bool is_input_error = typeid(error) == typeid(InputError);
  if (modes_ == nullptr || (!is_input_error && typeid(error) != typeid(Error))) return;
  std::string& message = runtime_.state<NamedError>().message;
  if (message == error.what()) return;
  message = *modes_->layer + ": " + error.what();
  if (is_input_error) throw InputError(message);
  throw Error(message);
}

}  // namespace coppice
