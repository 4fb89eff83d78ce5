/* A CPU-only MPI program with NVTX ranges. Its arguments make one rank misbehave: MODE RANK. */
#include <mpi.h>
#include <nvtx3/nvToolsExt.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

int main(int count, char **arguments) {
    int rank, sum;
    MPI_Init(&count, &arguments);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    const char *mode = count > 2 && atoi(arguments[2]) == rank ? arguments[1] : "";
    const int is_endless = count > 1 && !strcmp(arguments[1], "endless");
    printf("rank %d has begun\n", rank);
    fflush(stdout);
    for (int step = 0; step < 5 || is_endless; step++) {
        if (step == 2 && *mode && !is_endless) {
            fprintf(stderr, "rank %d will now %s\n", rank, mode);
            if (!strcmp(mode, "abort")) MPI_Abort(MPI_COMM_WORLD, 5);
            if (!strcmp(mode, "exit")) _exit(3);
            while (1) pause();
        }
        nvtxRangePushA("step");
        usleep(10000 * (1 + rank));
        MPI_Allreduce(&rank, &sum, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
        nvtxRangePop();
    }
    return MPI_Finalize();
}
