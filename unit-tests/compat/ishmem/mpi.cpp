// ishmemx_init_attr from MPI, on three ranks. The header must not depend on mpi.h coming first.
#include <ishmemx.h>
#include <mpi.h>
#include <unistd.h>

#include <string>

#include "../../harness.h"

namespace {

void check_world(int pe, int size) {
    CHECK_EQ(ishmemx_runtime_get_type(), ISHMEMX_RUNTIME_MPI);
    CHECK_EQ(ishmem_my_pe(), pe);
    CHECK_EQ(ishmem_n_pes(), size);
    int *cell = static_cast<int *>(ishmem_calloc(1, sizeof *cell));
    CHECK_EQ(ishmem_int_atomic_fetch_add(cell, pe + 1, (pe + 1) % size), 0);
    ishmem_barrier_all();
    CHECK_EQ(*cell, (pe + size - 1) % size + 1);
    ishmem_free(cell);
}

bool mpi_has_finished() {
    int answer = 0;
    MPI_Finalized(&answer);
    return answer;
}

}  // namespace

int main(int, char **argv) {
    const std::string how = argv[1];
    ishmemx_attr_t attributes;
    attributes.runtime = ISHMEMX_RUNTIME_MPI;
    attributes.initialize_runtime = how == "world" || how == "absent";
    if (how == "absent" && std::getenv("PMI_RANK") == std::string("1")) pause();
    int rank = -1;
    if (how == "split") {
        // Two jobs: ranks 2 and 0, in that order, and rank 1 alone.
        MPI_Init(nullptr, nullptr);
        MPI_Comm_rank(MPI_COMM_WORLD, &rank);
        MPI_Comm part;
        MPI_Comm_split(MPI_COMM_WORLD, rank % 2, -rank, &part);
        attributes.mpi_comm = &part;
        ishmemx_init_attr(&attributes);
        check_world(rank == 0, rank == 1 ? 1 : 2);
        ishmem_finalize();
        CHECK(!mpi_has_finished());
        MPI_Finalize();
    } else {
        ishmemx_init_attr(&attributes);
        MPI_Comm_rank(MPI_COMM_WORLD, &rank);
        check_world(rank, 3);
        ishmem_finalize();
        CHECK(mpi_has_finished());
    }
    if (rank == 0) puts("passed");
}
