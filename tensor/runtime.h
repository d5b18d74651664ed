#pragma once

#include <functional>
#include <memory>
#include <string>
#include <typeindex>
#include <utility>
#include <vector>

#include "base/error.h"
#include "base/ledger.h"
#include "tensor/backend/device.h"

namespace coppice {

class Allocator;
struct CaptureScope;

// Opens a device that counts its resources in the given ledger, as cpu_device() does.
using DeviceFactory = std::function<std::unique_ptr<Device>(const Ledger&)>;

// Owns a device with its memory, threads and streams. Make one in main(), before anything that uses
// it, so that it is closed last. Resources close in this order:
//
//   loaders, captured steps, DDP, process group, tensors;
//   then close() drains the streams, and frees cached memory, library handles and streams.
//
// A runtime and its tensors belong to one thread at a time. The ledger is thread-safe.
class Runtime {
 public:
  // What tensors hold instead of the runtime, so that outliving it is an error and not a crash.
  class Link {
   public:
    bool is_open() const { return runtime_ != nullptr; }
    // `user` is named in the error, if the runtime is closed.
    Runtime& get(const char* user) const;

   private:
    friend class Runtime;
    Runtime* runtime_ = nullptr;
  };

  explicit Runtime(const DeviceFactory& open_device);
  Runtime(const Runtime&) = delete;
  Runtime& operator=(const Runtime&) = delete;
  ~Runtime();

  // Waits for the device and frees everything. Then throws if queued work failed, or if the ledger
  // is not at zero because something is still alive. May be called twice.
  void close();

  const Ledger& ledger() const { return ledger_; }
  // Blocks until all queued work is done, and throws its first failure.
  void synchronize();
  // Gives unused cached memory back to the device, as torch.cuda.empty_cache() does.
  void empty_cache();

  // The rest is for those who write ops, loaders and transports.

  Device& device();
  Stream& stream(StreamRole role = StreamRole::kCompute) { return device().stream(role); }
  template <class Call>
  void launch(Call call) {
    stream().launch(std::move(call));
  }

  // The runtime's one T, made on first use: where higher layers keep what would be a global.
  template <class T>
  T& state() {
    for (const auto& [type, value] : states_) {
      if (type == typeid(T)) return *static_cast<T*>(value.get());
    }
    auto made = std::make_shared<T>();
    states_.emplace_back(typeid(T), made);
    return *made;
  }

  bool is_capturing() const { return capture_ != nullptr; }
  // Throws while a step is being captured. `action` completes "cannot capture a step that ...".
  void forbid_in_capture(const char* action) const;

  std::shared_ptr<const Link> link() const { return link_; }
  Allocator& allocator();

 private:
  friend class CapturedStep;
  friend class Storage;

  Ledger ledger_;
  std::shared_ptr<Link> link_ = std::make_shared<Link>();
  std::unique_ptr<Device> device_;
  std::unique_ptr<Allocator> allocator_;
  std::vector<std::pair<std::type_index, std::shared_ptr<void>>> states_;
  CaptureScope* capture_ = nullptr;
};

}  // namespace coppice
