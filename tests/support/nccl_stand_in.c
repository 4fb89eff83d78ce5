/* A STAND-IN for libnccl that moves nothing. A call fails unless its arguments are those that late_rank.py means. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

typedef struct {
    char bytes[128];
} Id;
static int communicator;

int ncclGetUniqueId(Id *id) {
    memset(id, 0, sizeof *id);
    id->bytes[127] = 42; /* behind zeros, which would end a string */
    return 0;
}

int ncclCommInitRank(void **made, int size, Id id, int rank) {
    /* Like the real one, it returns only once the peer has joined. */
    char joined[4096];
    snprintf(joined, sizeof joined, "%s.joined", getenv("STAND_IN_RECORDING"));
    if (rank == 1) fclose(fopen(joined, "w"));
    for (int tries = 0; access(joined, F_OK) && tries < 6000; ++tries) usleep(10000);
    *made = &communicator;
    return !(size == 2 && id.bytes[127] == 42 && rank >= 0 && rank < size);
}

int ncclAllReduce(void *from, void *to, size_t count, int type, int operation, void *own, void *stream) {
    return !(from && from == to && count == 250000 && type == 7 && operation == 0 && own == &communicator && stream);
}

int ncclCommDestroy(void *own) { return own != &communicator; }
