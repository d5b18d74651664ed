#include "dist/rendezvous/membership.h"

#include <array>
#include <cerrno>
#include <cstdint>

#include "base/error.h"
#include "base/sha256.h"
#include "base/text.h"
#include "dist/rendezvous/handshake.h"
#include "dist/rendezvous/launchers.h"
#include "dist/rendezvous/socket.h"
#include "dist/system/environment.h"

namespace coppice::dist {
namespace {

// Below the ports that the system hands out, and below torchrun's 29400 and 29500.
int port_for(const Membership& member) {
  const std::string job =
      fmt::format("{} {} {}", member.job_name, variable("MASTER_PORT"), member.size);
  return 20000 + std::stoi(sha256(job).substr(0, 6), nullptr, 16) % 9000;
}

void choose_port(Membership& member) {
  // torchrun keeps its own store on MASTER_PORT. The next port is no way out: a second job has it.
  const bool is_taken =
      member.launcher == Launcher::kTorchrun && variable("TORCHELASTIC_USE_AGENT_STORE") == "True";
  if (has_variable("COPPICE_PORT")) {
    member.port = number_variable("COPPICE_PORT", 1, UINT16_MAX);
  } else if (!is_taken &&
             (has_variable("MASTER_PORT") || member.launcher == Launcher::kVariables)) {
    member.port = number_variable("MASTER_PORT", 1, UINT16_MAX);
  } else {
    member.port = port_for(member);
  }
}

}  // namespace

std::string to_string(Launcher launcher) {
  constexpr std::array kNames = {"no launcher", "coppice launch", "torchrun", "WORLD_SIZE",
                                 "mpirun",      "srun",           "LSF",      "mpiexec"};
  return kNames.at(static_cast<size_t>(launcher));
}

std::optional<Membership> Membership::from_environment() {
  const std::optional<Membership> placement = read_placement();
  if (!placement) return std::nullopt;
  Membership member = *placement;
  member.restart_count = read_restart_count();
  if (member.size == 1) return member;
  if (has_variable("MASTER_ADDR")) member.address = variable("MASTER_ADDR");
  if (member.is_on_one_machine()) member.address = kLoopback;
  member.secret = variable("COPPICE_JOB_TOKEN");
  choose_port(member);
  read_network_variables(member);
  return member;
}

std::vector<Membership> Membership::new_job(int size) {
  if (size < 1 || size > kMaxRanks) {
    refuse_fmt("a job has from 1 to {} ranks, not {}", kMaxRanks, size);
  }
  // No runtime exists yet whose ledger could count the socket.
  const auto listener =
      std::make_shared<Descriptor>(listen_at(Endpoint::parse(kLoopback, 0), Ledger()));
  std::vector<Membership> members(size, {.size = size,
                                         .local_size = size,
                                         .address = kLoopback,
                                         .port = local_endpoint(*listener).port,
                                         .secret = random_secret()});
  for (int rank = 0; rank < size; ++rank) members[rank].rank = members[rank].local_rank = rank;
  members[0].listener = listener;
  return members;
}

}  // namespace coppice::dist
