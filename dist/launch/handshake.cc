#include "dist/launch/handshake.h"

#include <openssl/crypto.h>
#include <openssl/evp.h>
#include <openssl/hmac.h>

#include <type_traits>
#include <vector>

#include "base/error.h"
#include "dist/launch/membership.h"

namespace coppice::dist {
namespace {

template <class T>
void append(std::vector<unsigned char>& bytes, const T& value) {
  static_assert(std::has_unique_object_representations_v<T>, "padding has no fixed value");
  const auto* first = reinterpret_cast<const unsigned char*>(&value);
  bytes.insert(bytes.end(), first, first + sizeof value);
}

}  // namespace

Nonce random_nonce() {
  Nonce nonce{};
  random_secret().copy(nonce.data(), nonce.size());
  return nonce;
}

Proof Credentials::prove(Side side, const Challenge& challenge, Hello hello) const {
  hello.proof = {};
  std::vector<unsigned char> message(job_name.begin(), job_name.end());
  append(message, side);
  append(message, challenge);
  append(message, hello);
  Proof proof{};
  if (HMAC(EVP_sha256(), secret.data(), static_cast<int>(secret.size()), message.data(),
           message.size(), proof.data(), nullptr) == nullptr) {
    fail("rendezvous: OpenSSL could not compute an HMAC. Check its configuration (OPENSSL_CONF).");
  }
  return proof;
}

bool Credentials::verify(const Proof& proof, Side side, const Challenge& challenge,
                         const Hello& hello) const {
  // In constant time, which tells nothing of how much was right.
  return CRYPTO_memcmp(proof.data(), prove(side, challenge, hello).data(), proof.size()) == 0;
}

}  // namespace coppice::dist
