// Who may join a job, and what a connection gives away.

#include <unistd.h>

#include <filesystem>
#include <future>

#include "dist/rendezvous/handshake.h"
#include "tests/dist/run_ranks.h"
#include "tests/support/support.h"

namespace coppice::dist {
namespace {

namespace fs = std::filesystem;
using namespace coppice::test;
using namespace std::chrono_literals;
using ::testing::Not;

constexpr uid_t kNobody = 65534;

void await(const Descriptor& socket) {
  pollfd readable{socket.get(), POLLIN};
  if (!wait_for_any({&readable, 1}, Clock::now() + 1min)) fail("nothing came");
}

// Nothing if the other end hangs up first.
template <class T>
std::optional<T> receive(const Descriptor& socket) {
  T message{};
  for (std::span<std::byte> rest = std::as_writable_bytes(std::span(&message, 1)); !rest.empty();) {
    await(socket);
    const std::optional<size_t> count = receive_some(socket, rest);
    if (!count) return std::nullopt;
    rest = rest.subspan(*count);
  }
  return message;
}

template <class T>
T expect(const Descriptor& socket) {
  const std::optional<T> message = receive<T>(socket);
  if (!message) fail("the other end hung up");
  return *message;
}

template <class T>
void send(const Descriptor& socket, const T& message) {
  EXPECT_EQ(send_some(socket, std::as_bytes(std::span(&message, 1))), sizeof message);
}

// A job of two, in which the test may play either rank.
class Secret : public ::testing::Test {
 protected:
  Secret() {
    for (Membership& member : members_) member.shared_folders = {folder_ + "/runs/new"};
  }

  // The rank's error, once it has met the other or failed to.
  std::future<std::string> start(int rank) const {
    return std::async(std::launch::async, [member = members_[rank]] {
      Runtime runtime(reference_device());
      try {
        ProcessGroup(runtime, member, {.timeout = 1min}).close();
      } catch (const Error& error) {
        return std::string(error.what());
      }
      return std::string("met");
    });
  }

  Descriptor call() const {
    return connect_to(Endpoint::parse(kLoopback, members_[0].port), Clock::now() + 1min, Ledger());
  }

  Descriptor answer() const {
    await(*members_[0].listener);
    return accept_from(*members_[0].listener, Ledger());
  }

  std::string folder_ = fresh_folder();
  std::vector<Membership> members_ = Membership::new_job(2);
};

TEST_F(Secret, IsDrawnAfreshAndHandedOverInAPrivateFile) {
  for (Membership& member : members_) member.secret.clear();
  std::vector<std::optional<std::string>> secrets;
  for (int meeting = 0; meeting < 2; ++meeting) {
    std::future<std::string> host = start(0);
    const Descriptor silent = call();
    secrets.push_back(SecretFile::read(expect<Challenge>(silent).secret_file, {folder_}));
    EXPECT_EQ(fs::directory_iterator(folder_)->status().permissions(),
              fs::perms::owner_read | fs::perms::owner_write);
    EXPECT_EQ(start(1).get(), "met");
    EXPECT_EQ(host.get(), "met");
    EXPECT_TRUE(fs::is_empty(folder_));
  }
  EXPECT_EQ(secrets[0].value_or("").size(), size_t{kSecretLength});
  EXPECT_NE(secrets[0], secrets[1]);
}

TEST_F(Secret, IsNotTakenFromAFileThatOthersCanUse) {
  const std::string secret = random_secret();
  const SecretFile file(secret, {folder_});
  EXPECT_EQ(SecretFile::read(file.name(), {folder_ + "/runs"}), secret);
  const fs::path path = *fs::directory_iterator(folder_);
  fs::permissions(path, fs::perms::group_read, fs::perm_options::add);
  EXPECT_EQ(SecretFile::read(file.name(), {folder_}), std::nullopt);
}

TEST_F(Secret, ThatCannotBeFoundIsRefusedWithTheRemedy) {
  members_[1].secret.clear();
  for (const auto& [file, cause] : {std::pair{random_nonce(), "no private file of this user's"},
                                    {Nonce(), "was given one of its own"}}) {
    std::future<std::string> guest = start(1);
    const Descriptor socket = answer();
    send(socket, Challenge{.secret_file = file});
    EXPECT_THAT(guest.get(), AllOf(HasSubstr(cause), HasSubstr("COPPICE_JOB_TOKEN")));
  }
}

TEST_F(Secret, IsNeverSentAndTheListenerMustProveItToo) {
  std::future<std::string> guest = start(1);
  const Descriptor socket = answer();
  send(socket, Challenge());
  const auto hello = expect<Hello>(socket);
  EXPECT_THAT(std::string(reinterpret_cast<const char*>(&hello), sizeof hello),
              Not(HasSubstr(members_[1].secret.substr(0, 16))));
  send(socket, hello.proof);  // All that a listener without the secret has.
  EXPECT_THAT(guest.get(), HasSubstr("does not know the job's secret"));
}

TEST_F(Secret, IsProvedForOneConnectionAndOneJobOnly) {
  std::future<std::string> host = start(0);
  const Descriptor first = call();
  const auto challenge = expect<Challenge>(first);
  Hello hello{.rank = 1, .size = 2, .mesh_count = 2};
  hello.proof = Credentials{members_[0].secret}.prove(Side::kCaller, challenge, hello);

  const Descriptor second = call();
  expect<Challenge>(second);
  send(second, hello);
  EXPECT_EQ(receive<Proof>(second), std::nullopt);

  hello.proof = Credentials{members_[0].secret, "other"}.prove(Side::kCaller, challenge, hello);
  send(first, hello);
  EXPECT_EQ(receive<Proof>(first), std::nullopt);

  EXPECT_EQ(start(1).get(), "met");
  EXPECT_EQ(host.get(), "met");
}

TEST_F(Secret, TheKernelNamesThePeersUser) {
  const Descriptor caller = call();
  const Descriptor listener = answer();
  EXPECT_EQ(peer_user(caller), geteuid());
  EXPECT_EQ(peer_user(listener), geteuid());
}

// Root can give a socket or a file away, and so stand in for another user.
class OtherUser : public Secret {
 protected:
  void SetUp() override {
    if (chown(fresh_folder().c_str(), kNobody, kNobody) != 0) {
      GTEST_SKIP() << "it needs to be root, outside Bazel's sandbox";
    }
  }
};

TEST_F(OtherUser, IsNotEvenChallenged) {
  const Descriptor stranger = call();
  ASSERT_EQ(fchown(stranger.get(), kNobody, kNobody), 0);
  std::future<std::string> host = start(0);
  EXPECT_FALSE(receive<Challenge>(stranger).has_value());
  EXPECT_EQ(start(1).get(), "met");
  EXPECT_EQ(host.get(), "met");
}

TEST_F(OtherUser, IsNotTakenForRankZero) {
  std::future<std::string> guest = start(1);
  const Descriptor socket = answer();
  ASSERT_EQ(fchown(socket.get(), kNobody, kNobody), 0);
  send(socket, Challenge());
  EXPECT_THAT(guest.get(), HasSubstr("it is another user's"));
}

TEST_F(OtherUser, CannotPlantASecret) {
  const SecretFile file(random_secret(), {folder_});
  ASSERT_EQ(chown(fs::directory_iterator(folder_)->path().c_str(), kNobody, kNobody), 0);
  EXPECT_EQ(SecretFile::read(file.name(), {folder_}), std::nullopt);
}

}  // namespace
}  // namespace coppice::dist
