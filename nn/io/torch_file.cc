#include "nn/io/torch_file.h"

#include <algorithm>
#include <cstring>
#include <optional>

#include "base/pickle.h"
#include "base/text.h"
#include "nn/io/torch_settings.h"
#include "nn/io/torch_types.h"
#include "nn/io/zip_file.h"

namespace coppice::nn {
namespace {

using Kind = PickleValue::Kind;
using Items = std::vector<const PickleValue*>;
using Storages = std::map<std::string, ByteSource>;
using Use = std::function<void(const PickleValue& root, Storages storages)>;

constexpr int64_t kMaxFileBytes = int64_t{64} << 30;
constexpr int64_t kMaxPickleBytes = 256 << 20;
constexpr int64_t kMaxCardBytes = 16 << 20;
constexpr int64_t kMaxEntries = 1 << 18;
constexpr size_t kMaxNameBytes = 512;
constexpr int kMaxDepth = 32;
// Views may share or repeat their elements, so a small file could ask for any amount of work.
constexpr int64_t kMaxElementsToAByte = 16;
constexpr int64_t kFreeElements = 1 << 20;

constexpr std::string_view kZipStart = "PK\x03\x04";
constexpr std::string_view kLegacyMagic = "\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19";
constexpr const char* kCardRecord = "archive/model_card.json";

bool is_tar(const ByteSource& file) { return file.read(257, 5) == "ustar"; }

[[noreturn]] void refuse_damaged(const std::string& path, std::string_view cause) {
  refuse_fmt("{}: {}. The file is damaged: copy, download or save it again.", path, cause);
}

[[noreturn]] void refuse_kind(const std::string& path, std::string_view kind,
                              std::string_view state_dict) {
  refuse_fmt("{}: is {}. In Python, write its weights with torch.save({}, \"weights.pth\").", path,
             kind, state_dict);
}

// ("storage", class, key, device, element count), or none.
const Items* storage_id_of(const PickleValue& value) {
  if (value.kind != Kind::kPersistentId) return nullptr;
  const Items& id = value.arguments->items;
  return id.size() >= 5 && id[0]->text == "storage" && id[2]->text.size() <= kMaxNameBytes
             ? &id
             : nullptr;
}

// Finds the dicts of tensors in a pickle.
class Finder {
 public:
  Finder(Runtime& runtime, const std::string& path, int64_t file_bytes, Storages storages)
      : runtime_(runtime),
        path_(path),
        storages_(std::move(storages)),
        elements_left_(kMaxElementsToAByte * file_bytes + kFreeElements) {}

  std::map<std::string, TorchDict> dicts_in(const PickleValue& root) {
    visit(root, "", 0);
    return std::move(dicts_);
  }

 private:
  static bool is_module(const PickleValue& value) {
    return value.state != nullptr && value.state->entries.size() <= kMaxNameBytes &&
           value.state->find("_modules") != nullptr;
  }

  // Entries under other keys than strings, such as an optimiser's state, are passed over.
  template <class Action>
  void for_each_entry(const PickleValue& dict, const std::string& prefix, int depth,
                      const Action& action) {
    const auto take = [&](const PickleValue* key, const PickleValue* value) {
      if (++entries_ > kMaxEntries || depth > kMaxDepth) {
        refuse_fmt(
            "{}: has over {} entries, or nests them over {} deep. Save the state dict alone.",
            path_, with_commas(kMaxEntries), kMaxDepth);
      }
      if (key->kind == Kind::kString && prefix.size() + key->text.size() <= kMaxNameBytes) {
        action(prefix + key->text, *value);
      }
    };
    for (const auto& [key, value] : dict.entries) take(key, value);
    // Python 2 gives an OrderedDict its entries as a list of pairs.
    if (dict.maker() != "collections.OrderedDict" || dict.arguments->items.empty()) return;
    for (const PickleValue* pair : dict.arguments->items[0]->items) {
      if (pair->items.size() != 2) refuse_damaged(path_, "a dict has a key with no value");
      take(pair->items[0], pair->items[1]);
    }
  }

  void visit(const PickleValue& value, const std::string& place, int depth) {
    if (is_module(value)) return visit_module(value, place, "", depth);
    // A trainer's settings may refer back to what holds them.
    if (std::ranges::count(open_dicts_, &value) > 0) return;
    open_dicts_.push_back(&value);
    const std::string prefix = place.empty() ? "" : place + '.';
    for_each_entry(value, prefix, depth, [&](const std::string& name, const PickleValue& entry) {
      if (!add_tensor(entry, place, name.substr(prefix.size()))) visit(entry, name, depth + 1);
    });
    open_dicts_.pop_back();
  }

  void visit_module(const PickleValue& module, const std::string& place, const std::string& prefix,
                    int depth) {
    for (const char* part : {"_parameters", "_buffers", "_modules"}) {
      const PickleValue* const members = module.state->find(part);
      if (members == nullptr) continue;
      for_each_entry(*members, prefix, depth,
                     [&](const std::string& name, const PickleValue& member) {
                       if (is_module(member))
                         return visit_module(member, place, name + '.', depth + 1);
                       add_tensor(member, place, name);
                     });
    }
  }

  // False if the value is no tensor.
  bool add_tensor(const PickleValue& value, const std::string& place, const std::string& name) {
    const PickleValue* object = &value;
    if (object->maker().starts_with("torch._utils._rebuild_parameter") ||
        object->maker() == "torch._utils._rebuild_device_tensor_from_cpu_tensor") {
      object = &argument(object->arguments->items, 0);
    }
    if (object->kind != Kind::kObject) return false;
    std::string_view maker = object->maker();
    const Items* arguments = &object->arguments->items;
    if (maker == "torch._tensor._rebuild_from_type_v2") {  // A subclass, or one with attributes.
      maker = argument(*arguments, 0).text;
      arguments = &argument(*arguments, 2).items;
    }
    if (!maker.starts_with("torch._utils._rebuild_")) return false;
    TorchDict& dict = dicts_[place];
    if (std::optional<LazyTensor> tensor = maker.starts_with("torch._utils._rebuild_tensor")
                                               ? dense_tensor(*arguments, maker.ends_with("v3"))
                                               : std::nullopt) {
      dict.tensors[name] = std::move(*tensor);
    } else {
      dict.fault = fmt::format(
          "{} is not a dense tensor of real numbers with at most {} axes. Save it again after "
          "to_dense(), dequantize(), full_tensor() or clone()",
          name, kMaxRank);
    }
    return true;
  }

  const PickleValue& argument(const Items& arguments, size_t index) const {
    if (index >= arguments.size()) refuse_damaged(path_, "a tensor lacks an argument");
    return *arguments[index];
  }

  int64_t size_in(const PickleValue& value) const {
    if (value.kind != Kind::kInt || value.integer < 0 || value.integer > kMaxFileBytes) {
      refuse_damaged(path_, "a tensor has an impossible size, stride or offset");
    }
    return value.integer;
  }

  // From (storage, offset, sizes, strides, requires_grad, hooks, [dtype], [flags]).
  std::optional<LazyTensor> dense_tensor(const Items& arguments, bool names_dtype) {
    const Items* const id = storage_id_of(argument(arguments, 0));
    const Items& sizes = argument(arguments, 2).items;
    if (id == nullptr || !storages_.contains((*id)[2]->text)) {
      refuse_damaged(path_, "a tensor's storage is missing");
    }
    const TorchType* const type =
        torch_type_named(names_dtype ? argument(arguments, 6).text : (*id)[1]->text);
    // Such a flag says that the stored values are still to be negated.
    const bool has_flags = arguments.size() > 6 && !arguments.back()->entries.empty();
    if (type == nullptr || has_flags || sizes.size() > kMaxRank) return {};

    int64_t first = size_in(argument(arguments, 1));
    // Before PyTorch 0.4, a storage could be a part of another: (key, offset, count).
    if (id->size() > 5 && (*id)[5]->items.size() == 3) first += size_in(*(*id)[5]->items[1]);
    Shape shape;
    Strides strides;
    double count = 1;  // These two cannot overflow.
    double span = 1;
    for (size_t axis = 0; axis < sizes.size(); ++axis) {
      shape.push_back(size_in(*sizes[axis]));
      strides.push_back(size_in(argument(argument(arguments, 3).items, axis)));
      const auto length = static_cast<double>(std::max<int64_t>(shape[axis], 1));
      count *= length;
      span += (length - 1) * static_cast<double>(strides[axis]);
    }
    if (std::ranges::count(shape, 0) > 0) span = first = 0;
    const ByteSource& storage = storages_.at((*id)[2]->text);
    if (const int64_t room = storage.size() / type->size - first;
        span > static_cast<double>(room)) {
      refuse_damaged(path_, "a tensor reaches past its storage");
    }
    if (std::max(count, span) > static_cast<double>(elements_left_)) {
      refuse_fmt(
          "{}: its tensors have over {} elements for each byte of the file. Save them after "
          "clone().",
          path_, kMaxElementsToAByte);
    }
    elements_left_ -= static_cast<int64_t>(std::max(count, span));
    return LazyTensor{
        type->dtype, shape, [=, link = runtime_.link()] {
          return tensor_from_storage(
              link->get("a PyTorch file"), *type,
              storage.read(first * type->size, static_cast<int64_t>(span) * type->size), shape,
              strides);
        }};
  }

  Runtime& runtime_;
  const std::string& path_;
  Storages storages_;
  int64_t elements_left_;
  int64_t entries_ = 0;
  Items open_dicts_;
  std::map<std::string, TorchDict> dicts_;
};

// One folder holds data.pkl, and each storage as data/KEY.
void read_zip_form(const std::string& path, const Use& use) {
  Storages records;
  Storages storages;
  for (const auto& [name, bytes] : open_zip(path)) {
    const std::string inner = name.substr(name.find('/') + 1);
    if (inner.starts_with("data/")) storages[inner.substr(5)] = bytes;
    records[inner] = bytes;
  }
  if (records.contains("constants.pkl")) {
    refuse_kind(path, "a TorchScript program", "torch.jit.load(FILE).state_dict()");
  }
  if (records.contains("archive_format")) {
    refuse_kind(path, "a program from torch.export", "torch.export.load(FILE).state_dict");
  }
  if (!records.contains("data.pkl")) {
    refuse_fmt("{}: is a zip file, but not torch.save's. If it has the weights, unpack it.", path);
  }
  if (records["byteorder"].read(0, 3) == "big") {
    refuse_kind(path, "from a big-endian machine", "torch.load(FILE)");
  }
  if (records["data.pkl"].size() > kMaxPickleBytes) {
    refuse_fmt("{}: has over {} of other things than tensors. Save the state dict alone.", path,
               readable_bytes(kMaxPickleBytes));
  }
  const Pickle pickle(records["data.pkl"].read(0, kMaxPickleBytes), path);
  use(pickle.root(), std::move(storages));
}

// Before PyTorch 1.6: pickles of a magic number, a version, the machine, the object and the keys of
// its storages. Each storage follows, after the count of its elements.
void read_legacy_form(const std::string& path, const ByteSource& file, const Use& use) {
  if (file.read(0, 32).find(kLegacyMagic) == std::string::npos) {
    refuse_kind(path, "a pickle, but not torch.save's", "state_dict");
  }
  int64_t at = 0;
  for (int skipped = 0; skipped < 3; ++skipped) at = Pickle(file, path, at).end();
  const Pickle object(file, path, at);
  const Pickle keys(file, path, object.end());
  std::map<std::string_view, const TorchType*> types;
  for (const PickleValue& value : object.values()) {
    if (const Items* id = storage_id_of(value))
      types[(*id)[2]->text] = torch_type_named((*id)[1]->text);
  }
  Storages storages;
  at = keys.end();
  for (const PickleValue* key : keys.root().items) {
    const TorchType* const type = types[key->text];
    if (type == nullptr) {
      refuse_kind(path, "in PyTorch's old form, with a type that cannot be read",
                  "torch.load(FILE)");
    }
    uint64_t count = 0;
    const std::string header = file.read(at, sizeof count);
    std::memcpy(&count, header.data(), header.size());
    at += sizeof count;
    if (at > file.size() || count > static_cast<uint64_t>((file.size() - at) / type->size)) {
      refuse_damaged(path, "is truncated");
    }
    const int64_t size = static_cast<int64_t>(count) * type->size;
    storages[key->text] = {
        size, [file, at](int64_t offset, int64_t bytes) { return file.read(at + offset, bytes); }};
    at += size;
  }
  use(object.root(), std::move(storages));
}

void read_either_form(const std::string& path, const ByteSource& file, const Use& use) {
  if (file.read(0, 4) == kZipStart) return read_zip_form(path, use);
  if (!is_pickle(file.read(0, 2)) && is_tar(file)) {
    refuse_kind(path, "a tar file. Unpack it, unless it is from the first versions of PyTorch",
                "torch.load(FILE, weights_only=False)");
  }
  read_legacy_form(path, file, use);
}

// The pickle of one value, in the instructions of protocol 2.

std::string pickled(int64_t number) {
  return "\x8a\x08" + std::string(reinterpret_cast<const char*>(&number), sizeof number);
}

std::string pickled(const std::string& text) {
  return 'X' + pickled(std::ssize(text)).substr(2, 4) + text;
}

std::string pickled(const Shape& numbers) {
  std::string tuple = "(";
  for (const int64_t number : numbers) tuple += pickled(number);
  return tuple + 't';
}

}  // namespace

bool is_torch_file(const std::string& path) {
  const ByteSource file = open_file(path, INT64_MAX);
  const std::string start = file.read(0, 9);
  // The length with which a safetensors file starts may look like a pickle.
  return !start.ends_with('{') &&
         (start.starts_with(kZipStart) || is_pickle(start) || is_tar(file));
}

std::map<std::string, TorchDict> open_torch_file(Runtime& runtime, const std::string& path) {
  const ByteSource file = open_file(path, kMaxFileBytes);
  std::map<std::string, TorchDict> dicts;
  read_either_form(path, file, [&](const PickleValue& root, Storages storages) {
    dicts = Finder(runtime, path, file.size(), std::move(storages)).dicts_in(root);
  });
  return dicts;
}

std::map<std::string, std::string> settings_in_torch_file(const std::string& path) {
  std::map<std::string, std::string> settings;
  read_either_form(path, open_file(path, kMaxFileBytes),
                   [&](const PickleValue& root, const Storages&) { settings = settings_in(root); });
  return settings;
}

std::string encode_torch_file(const LazyTensors& tensors, const std::string& card) {
  std::map<std::string, std::string> records = {{"archive/version", "3\n"},
                                                {"archive/byteorder", "little"}};
  if (!card.empty()) records[kCardRecord] = card;
  std::string pickle = "\x80\x02}";
  for (int64_t index = 0; const auto& [name, lazy] : tensors) {
    const Tensor tensor = lazy.get().contiguous();
    const std::string key = std::to_string(index++);
    std::string& bytes = records["archive/data/" + key] = std::string(tensor.bytes(), '\0');
    tensor.read_bytes(bytes.data(), tensor.bytes());
    std::string type(torch_type_of(tensor.dtype()).name);
    std::ranges::replace(type, '.', '\n');
    // dict[name] = _rebuild_tensor_v2(storage, 0, sizes, strides, False, OrderedDict())
    pickle += pickled(name) + "ctorch._utils\n_rebuild_tensor_v2\n((" + pickled("storage") + 'c' +
              type + '\n' + pickled(key) + pickled("cpu") + pickled(tensor.count()) + "tQ" +
              pickled(int64_t{0}) + pickled(tensor.shape()) + pickled(tensor.strides()) + "\x89" +
              "ccollections\nOrderedDict\n)RtRs";
  }
  records["archive/data.pkl"] = pickle + '.';
  return zip_of(records);
}

std::string card_in_torch_file(const std::string& path) {
  if (open_file(path, kMaxFileBytes).read(0, 4) != kZipStart) return "";
  return open_zip(path)[kCardRecord].read(0, kMaxCardBytes);
}

}  // namespace coppice::nn
