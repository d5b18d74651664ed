#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

#include "base/file.h"

struct evp_md_ctx_st;
namespace coppice {

// 64 hexadecimal digits, as sha256sum prints them.
std::string sha256(std::string_view bytes);

// sha256() of bytes that come in pieces.
class Sha256 {
 public:
  Sha256();

  void add(std::string_view bytes);
  // Call it once, at the end.
  std::string digest();

 private:
  std::unique_ptr<evp_md_ctx_st, void (*)(evp_md_ctx_st*)> context_;
};

// Of all that follows `offset`.
std::string sha256_from(const ByteSource& bytes, int64_t offset = 0);

}  // namespace coppice
