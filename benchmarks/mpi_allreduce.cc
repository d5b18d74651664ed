// Under mpirun, times MPI_Allreduce as `coppice bench allreduce` times ours. The arguments are
// sizes in bytes.

#include <mpi.h>

#include <algorithm>
#include <array>
#include <cstdio>
#include <string>
#include <vector>

namespace {

double time_calls(std::vector<float>& values, int calls) {
  MPI_Barrier(MPI_COMM_WORLD);
  const double began = MPI_Wtime();
  for (int call = 0; call < calls; ++call) {
    MPI_Allreduce(MPI_IN_PLACE, values.data(), static_cast<int>(values.size()), MPI_FLOAT, MPI_SUM,
                  MPI_COMM_WORLD);
  }
  double slowest = MPI_Wtime() - began;
  MPI_Allreduce(MPI_IN_PLACE, &slowest, 1, MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD);
  return slowest / calls;
}

double median_seconds(size_t bytes) {
  std::vector<float> values(bytes / sizeof(float));
  time_calls(values, 1);
  int calls = 1;
  while (calls < 4096 && time_calls(values, calls) * calls < 0.02) calls *= 2;
  std::array<double, 7> seconds{};
  for (double& batch : seconds) batch = time_calls(values, calls);
  std::ranges::sort(seconds);
  return seconds[seconds.size() / 2];
}

}  // namespace

int main(int argc, char** argv) {
  MPI_Init(&argc, &argv);
  int rank = 0;
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  if (rank == 0) {
    std::printf(R"({"version": "%d.%d.%d", "seconds": [)", OMPI_MAJOR_VERSION, OMPI_MINOR_VERSION,
                OMPI_RELEASE_VERSION);
  }
  for (int i = 1; i < argc; ++i) {
    const double seconds = median_seconds(std::stoull(argv[i]));
    if (rank == 0) std::printf("%s%g", i > 1 ? ", " : "", seconds);
  }
  if (rank == 0) std::puts("]}");
  MPI_Finalize();
}
