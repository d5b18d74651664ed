#include "tensor/safetensors_header.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <functional>
#include <nlohmann/json.hpp>
#include <utility>

#include "base/error.h"
#include "base/strings.h"
#include "base/text.h"

namespace coppice {
namespace {

using Json = nlohmann::json;

static_assert(std::endian::native == std::endian::little, "elements are stored as they are held");

constexpr uint64_t kMaxHeaderBytes = 16 << 20;
constexpr int kMaxNesting = 8;
constexpr uint64_t kMaxNumber = uint64_t{1} << 56;
constexpr const char* kFormatVersion = "1";
constexpr const char* kMetadataKey = "__metadata__";

// The first rows are in the order of DType.
constexpr std::array<StoredType, 10> kStoredTypes = {{
    {"BOOL", 1, DType::kBool},
    {"U8", 1, DType::kUInt8},
    {"I64", 8, DType::kInt64},
    {"BF16", 2, DType::kBFloat16},
    {"F32", 4, DType::kFloat32},
    {"F64", 8, DType::kFloat64},
    {"F16", 2, DType::kFloat32},
    {"I8", 1, DType::kInt64},
    {"I16", 2, DType::kInt64},
    {"I32", 4, DType::kInt64},
}};

template <class... Args>
[[noreturn]] void refuse_damaged(const std::string& path, fmt::format_string<Args...> format,
                                 Args&&... args) {
  refuse_fmt("{}: {}. The file is damaged: copy, download or save it again.", path,
             fmt::format(format, std::forward<Args>(args)...));
}

// It also finds the model inside a checkpoint of torchvision's or timm's training script, and it
// replaces no file.
constexpr const char* kConverter =
    "import argparse, sys, torch, safetensors.torch as s; "
    "torch.serialization.add_safe_globals([argparse.Namespace]); "
    "d = torch.load(sys.argv[1], 'cpu', weights_only=True); "
    "d = d.get('model', d.get('state_dict', d)); "
    "b = s.save({k: v.contiguous().clone() for k, v in d.items()}); "
    "open(sys.argv[2], 'xb').write(b)";

// For a file whose first eight bytes are no header length.
[[noreturn]] void refuse_other_format(const std::string& path, std::string_view file) {
  if (file.starts_with("PK\x03\x04") || (file[0] == '\x80' && file[1] >= 2 && file[1] <= 5)) {
    refuse_fmt(
        "{}: is a pickle or zip file, such as torch.save writes, not safetensors. Convert it with: "
        "python -c \"{}\" {} {}",
        path, kConverter, shell_quoted(path), shell_quoted(path + ".safetensors"));
  }
  if (file.starts_with("version http")) {
    refuse_fmt("{}: is a Git LFS pointer, not the file itself. Run `git lfs pull`.", path);
  }
  refuse_fmt(
      "{}: is not a safetensors file, or its header is over the limit of {}. Check the path.", path,
      readable_bytes(kMaxHeaderBytes));
}

// Checked before parsing, so that a header of brackets is never built into a tree.
bool is_nested_too_deep(std::string_view json) {
  int depth = 0;
  bool in_string = false;
  for (size_t i = 0; i < json.size() && depth <= kMaxNesting; ++i) {
    if (json[i] == '"') {
      in_string = !in_string;
    } else if (in_string) {
      if (json[i] == '\\') ++i;
    } else if (json[i] == '[' || json[i] == '{') {
      ++depth;
    } else if (json[i] == ']' || json[i] == '}') {
      --depth;
    }
  }
  return depth > kMaxNesting;
}

void check_format_version(const std::string& path, const Json& metadata) {
  const auto version = metadata.find("coppice_format");
  if (version != metadata.end() && *version != kFormatVersion) {
    refuse_fmt(
        "{}: has format {}, and this Coppice reads format \"{}\". Read it with the newer Coppice "
        "that wrote it.",
        path, version->dump(), kFormatVersion);
  }
}

bool is_list_of_sizes(const Json& value) {
  return value.is_array() && std::all_of(value.begin(), value.end(), [](const Json& number) {
           return number.is_number_unsigned() && number.get<uint64_t>() <= kMaxNumber;
         });
}

// An empty tensor has strides too, so its other axes must not overflow either.
bool is_addressable(const Shape& shape) {
  uint64_t product = 1;
  for (const int64_t size : shape) {
    const uint64_t factor = std::max<int64_t>(size, 1);
    if (factor > kMaxNumber / product) return false;
    product *= factor;
  }
  return true;
}

StoredTensor parse_tensor(const std::string& path, const std::string& name, const Json& entry) {
  const auto member = [&entry](const char* key) {
    return entry.contains(key) ? entry[key] : Json();
  };
  const Json dtype = member("dtype");
  const Json sizes = member("shape");
  const Json offsets = member("data_offsets");
  if (!dtype.is_string() || !is_list_of_sizes(sizes) || !is_list_of_sizes(offsets) ||
      offsets.size() != 2) {
    refuse_damaged(path, "tensor '{}' lacks a valid dtype, shape or data_offsets", name);
  }
  const auto* type = std::ranges::find(kStoredTypes, dtype.get<std::string>(), &StoredType::name);
  if (type == kStoredTypes.end()) {
    refuse_fmt("{}: tensor '{}' has dtype {}, which Coppice cannot read. Save it as F32 or I64.",
               path, name, dtype.dump());
  }
  if (sizes.size() > kMaxRank) {
    refuse_fmt("{}: tensor '{}' has {} axes, over the limit of {}. Reshape it before saving.", path,
               name, sizes.size(), kMaxRank);
  }
  StoredTensor tensor{name, *type, {}, offsets[0].get<int64_t>(), offsets[1].get<int64_t>()};
  for (const Json& size : sizes) tensor.shape.push_back(size.get<int64_t>());
  if (!is_addressable(tensor.shape) ||
      tensor.shape.count() * type->size != tensor.end - tensor.begin) {
    refuse_damaged(path, "tensor '{}' is {} {}, which does not fit its bytes {} to {}", name,
                   type->name, tensor.shape, tensor.begin, tensor.end);
  }
  return tensor;
}

void check_coverage(const std::string& path, SafetensorsContent& content) {
  std::ranges::sort(content.tensors, {},
                    [](const StoredTensor& tensor) { return std::pair(tensor.begin, tensor.end); });
  int64_t covered = 0;
  for (const StoredTensor& tensor : content.tensors) {
    if (tensor.begin != covered) {
      refuse_damaged(path, "tensor '{}' {}", tensor.name,
                     tensor.begin < covered ? "overlaps another" : "follows a gap");
    }
    covered = tensor.end;
  }
  const int64_t present = content.file.size() - content.start;
  if (covered != present) {
    refuse_damaged(path, "{}: the header describes {} bytes of tensors, and there are {}",
                   covered > present ? "is truncated" : "has extra bytes at its end", covered,
                   present);
  }
}

}  // namespace

const StoredType& stored_type_of(DType dtype) { return kStoredTypes[static_cast<int>(dtype)]; }

int64_t lay_out(std::vector<StoredTensor>& tensors) {
  // Widest elements first, which aligns every tensor for readers that map the file.
  std::ranges::stable_sort(tensors, std::greater(),
                           [](const StoredTensor& entry) { return entry.type.size; });
  int64_t total = 0;
  for (StoredTensor& entry : tensors) {
    entry.begin = total;
    total += entry.shape.count() * entry.type.size;
    entry.end = total;
  }
  return total;
}

std::string encode_safetensors_header(const std::vector<StoredTensor>& tensors,
                                      SafetensorsMetadata metadata) {
  metadata["format"] = "pt";
  metadata["coppice_format"] = kFormatVersion;
  Json header;
  header[kMetadataKey] = metadata;
  for (const StoredTensor& tensor : tensors) {
    if (tensor.name == kMetadataKey) {
      fail_fmt("safetensors: no tensor may be named {}", kMetadataKey);
    }
    Json& entry = header[tensor.name];
    entry["dtype"] = std::string(tensor.type.name);
    entry["shape"] = std::vector<int64_t>(tensor.shape.begin(), tensor.shape.end());
    entry["data_offsets"] = std::vector<int64_t>{tensor.begin, tensor.end};
  }
  std::string json;
  try {
    json = header.dump();
  } catch (const Json::type_error&) {
    fail("safetensors: tensor names and metadata must be UTF-8");
  }
  const uint64_t length = (json.size() + 7) / 8 * 8;
  if (length > kMaxHeaderBytes) {
    fail_fmt(
        "safetensors: the header is over the limit of {}. Split the tensors over several files.",
        readable_bytes(kMaxHeaderBytes));
  }
  json.resize(length, ' ');
  return std::string(reinterpret_cast<const char*>(&length), sizeof length) + json;
}

SafetensorsContent parse_safetensors(const std::string& path, const ByteSource& file) {
  constexpr int64_t kSignatureBytes = 16;
  uint64_t length = 0;
  const std::string first = file.read(0, kSignatureBytes);
  if (first.size() < sizeof length) refuse_damaged(path, "is truncated: it has no header");
  std::memcpy(&length, first.data(), sizeof length);
  if (length > kMaxHeaderBytes) refuse_other_format(path, first);
  const auto start = static_cast<int64_t>(sizeof length + length);
  if (start > file.size()) refuse_damaged(path, "is truncated inside its header");

  const std::string json = file.read(sizeof length, static_cast<int64_t>(length));
  if (is_nested_too_deep(json)) {
    refuse_damaged(path, "the header is nested deeper than the limit of {}", kMaxNesting);
  }
  const Json header = Json::parse(json, nullptr, /*allow_exceptions=*/false);
  if (!header.is_object()) refuse_damaged(path, "the header is not a JSON object");
  if (header.contains(kMetadataKey)) check_format_version(path, header[kMetadataKey]);

  SafetensorsContent content{.file = file, .start = start};
  for (auto entry = header.begin(); entry != header.end(); ++entry) {
    if (entry.key() != kMetadataKey) {
      content.tensors.push_back(parse_tensor(path, entry.key(), entry.value()));
      continue;
    }
    for (const auto& item : entry->items()) {
      if (item.value().is_string()) content.metadata[item.key()] = item.value().get<std::string>();
    }
  }
  check_coverage(path, content);
  return content;
}

}  // namespace coppice
