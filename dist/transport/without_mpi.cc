#include "base/error.h"
#include "dist/transport/mpi_transport.h"

namespace coppice::dist {

std::unique_ptr<MpiTransport> make_mpi_transport(Runtime&, ControlChannel&) {
  fail("ProcessGroup: this program was built without --config=mpi.");
}

std::string ask_mpi_for_address(const Membership&) { return ""; }

std::string mpi_version() { return ""; }

}  // namespace coppice::dist
