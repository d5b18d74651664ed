#include "base/sha256.h"

#include <openssl/sha.h>

#include <array>

#include "base/error.h"

namespace coppice {

std::string sha256(std::string_view bytes) {
  std::array<unsigned char, SHA256_DIGEST_LENGTH> digest{};
  if (!SHA256(reinterpret_cast<const unsigned char*>(bytes.data()), bytes.size(), digest.data())) {
    fail("sha256: OpenSSL could not compute a digest. Check its configuration (OPENSSL_CONF).");
  }
  constexpr std::string_view kDigits = "0123456789abcdef";
  std::string text;
  for (const unsigned char byte : digest) text += {kDigits[byte / 16], kDigits[byte % 16]};
  return text;
}

}  // namespace coppice
