#include "dist/transport/choice.h"

#include "base/text.h"
#include "dist/system/environment.h"
#include "dist/transport/host_transport.h"
#include "dist/transport/mpi_transport.h"

namespace coppice::dist {
namespace {

// MPI finds the other ranks through PMIx, which schedulers may serve in place of mpirun.
bool was_started_for_mpi(Launcher launcher) {
  const bool is_scheduler = launcher == Launcher::kSlurm || launcher == Launcher::kLsf;
  return launcher == Launcher::kMpirun || (is_scheduler && has_variable("PMIX_NAMESPACE"));
}

}  // namespace

TransportKind resolve_transport(TransportKind wanted, const Membership& membership) {
  if (wanted != TransportKind::kAuto && wanted != TransportKind::kMpi) return wanted;
  const bool has_mpi = !mpi_version().empty();
  if (has_mpi && was_started_for_mpi(membership.launcher)) return TransportKind::kMpi;
  if (wanted == TransportKind::kAuto) return wanted;
  refuse_fmt("--transport mpi: {}, or use --transport auto.",
             has_mpi ? "start the ranks with mpirun or `srun --mpi=pmix`"
                     : "this program has no MPI. Build it with --config=mpi");
}

Connections connect_ranks(Membership membership, bool may_need_tcp,
                          std::chrono::milliseconds timeout, const Ledger& ledger) {
  if (membership.address.empty() && was_started_for_mpi(membership.launcher)) {
    membership.address = ask_mpi_for_address(membership);
  }
  return rendezvous(membership, may_need_tcp ? 2 : 1, timeout, ledger);
}

ChosenTransport make_host_transport(TransportKind kind, Runtime& runtime, ControlChannel& control,
                                    Mesh spare) {
  if (kind == TransportKind::kMpi) {
    std::unique_ptr<MpiTransport> mpi = make_mpi_transport(runtime, control);
    Collectives* native = mpi.get();
    return {std::move(mpi), native};
  }
  if (kind == TransportKind::kSharedMemory) {
    return {make_shared_memory_transport(control, runtime.ledger())};
  }
  if (kind == TransportKind::kAuto) {
    if (auto shared = try_shared_memory_transport(control, *control.everyone(), runtime.ledger())) {
      return {std::move(shared)};
    }
  }
  return {make_tcp_transport(control, std::move(spare))};
}

}  // namespace coppice::dist
