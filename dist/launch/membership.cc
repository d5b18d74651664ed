#include "dist/launch/membership.h"

#include <fcntl.h>
#include <sys/random.h>
#include <sys/socket.h>

#include <array>
#include <cerrno>
#include <charconv>
#include <climits>
#include <cstdlib>

#include "base/error.h"
#include "dist/launch/socket.h"

namespace coppice::dist {
namespace {

constexpr const char* kLoopback = "127.0.0.1";
constexpr const char* kTokenVariable = "COPPICE_JOB_TOKEN";
constexpr const char* kListenerVariable = "COPPICE_LISTENER";

template <class... Parts>
[[noreturn]] void refuse_variable(const char* name, const Parts&... parts) {
  refuse_input("environment variable ", name, ' ', parts..., ". The launcher sets it for each ",
               "rank; to run without one, unset ", kTokenVariable, '.');
}

std::string text_variable(const char* name) {
  const char* value = std::getenv(name);
  if (value == nullptr) refuse_variable(name, "is missing");
  return value;
}

int number_variable(const char* name, int least, int most) {
  const std::string text = text_variable(name);
  const char* end = text.data() + text.size();
  int value = 0;
  const auto parsed = std::from_chars(text.data(), end, value);
  if (parsed.ec != std::errc() || parsed.ptr != end || value < least || value > most) {
    refuse_variable(name, "is '", text, "', not a number from ", least, " to ", most);
  }
  return value;
}

// A copy, so that the environment can be read again. The original lasts as long as the process.
Descriptor inherited_listener() {
  const int number = number_variable(kListenerVariable, 0, INT_MAX);
  int is_listening = 0;
  socklen_t length = sizeof is_listening;
  getsockopt(number, SOL_SOCKET, SO_ACCEPTCONN, &is_listening, &length);
  if (is_listening == 0) refuse_variable(kListenerVariable, "does not name a listening socket");
  fcntl(number, F_SETFD, FD_CLOEXEC);
  Descriptor copy(fcntl(number, F_DUPFD_CLOEXEC, 0));
  if (!copy.is_open()) fail("cannot take over the job's socket: ", system_message(errno));
  return copy;
}

std::string random_token() {
  std::array<unsigned char, kTokenLength> noise{};
  if (getrandom(noise.data(), noise.size(), 0) != kTokenLength) {
    fail("cannot draw a token for the job: ", system_message(errno));
  }
  std::string token;
  for (const unsigned char byte : noise) token += "0123456789abcdef"[byte % 16];
  return token;
}

}  // namespace

std::optional<Membership> Membership::from_environment() {
  if (std::getenv(kTokenVariable) == nullptr) return std::nullopt;
  Membership member;
  member.size = number_variable("WORLD_SIZE", 1, kMaxRanks);
  member.rank = number_variable("RANK", 0, member.size - 1);
  member.local_rank = number_variable("LOCAL_RANK", 0, member.size - 1);
  if (member.size == 1) return member;
  member.address = text_variable("MASTER_ADDR");
  member.port = number_variable("MASTER_PORT", 1, UINT16_MAX);
  member.token = text_variable(kTokenVariable);
  if (member.rank == 0) member.listener = std::make_shared<Descriptor>(inherited_listener());
  return member;
}

std::vector<Membership> Membership::new_job(int size) {
  if (size < 1 || size > kMaxRanks) {
    refuse_input("a job has from 1 to ", kMaxRanks, " ranks, not ", size);
  }
  // No runtime exists yet whose ledger could count the socket.
  const auto listener =
      std::make_shared<Descriptor>(listen_at(Endpoint::parse(kLoopback, 0), Ledger()));
  const int port = local_endpoint(*listener).port;
  const std::string token = random_token();
  std::vector<Membership> members;
  members.reserve(size);
  for (int rank = 0; rank < size; ++rank) {
    members.push_back({rank, size, rank, kLoopback, port, token, rank == 0 ? listener : nullptr});
  }
  return members;
}

std::vector<std::string> Membership::to_environment() const {
  return {concat_text("RANK=", rank),
          concat_text("WORLD_SIZE=", size),
          concat_text("LOCAL_RANK=", local_rank),
          concat_text("MASTER_ADDR=", address),
          concat_text("MASTER_PORT=", port),
          concat_text(kTokenVariable, '=', token),
          concat_text(kListenerVariable, '=', listener ? listener->get() : -1)};
}

}  // namespace coppice::dist
