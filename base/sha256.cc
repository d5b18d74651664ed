#include "base/sha256.h"

#include <openssl/evp.h>
#include <openssl/sha.h>

#include <array>

#include "base/error.h"

namespace coppice {
namespace {

void require(bool succeeded) {
  if (succeeded) return;
  fail("sha256: OpenSSL could not compute a digest. Check its configuration (OPENSSL_CONF).");
}

}  // namespace

Sha256::Sha256() : context_(EVP_MD_CTX_new(), EVP_MD_CTX_free) {
  require(context_ && EVP_DigestInit_ex(context_.get(), EVP_sha256(), nullptr) == 1);
}

void Sha256::add(std::string_view bytes) {
  require(EVP_DigestUpdate(context_.get(), bytes.data(), bytes.size()) == 1);
}

std::string Sha256::digest() {
  std::array<unsigned char, SHA256_DIGEST_LENGTH> bytes{};
  require(EVP_DigestFinal_ex(context_.get(), bytes.data(), nullptr) == 1);
  constexpr std::string_view kDigits = "0123456789abcdef";
  std::string text;
  for (const unsigned char byte : bytes) text += {kDigits[byte / 16], kDigits[byte % 16]};
  return text;
}

std::string sha256(std::string_view bytes) {
  Sha256 hash;
  hash.add(bytes);
  return hash.digest();
}

std::string sha256_from(const ByteSource& bytes, int64_t offset) {
  constexpr int64_t kPieceBytes = int64_t{1} << 20;
  Sha256 hash;
  for (; offset < bytes.size(); offset += kPieceBytes) hash.add(bytes.read(offset, kPieceBytes));
  return hash.digest();
}

}  // namespace coppice
