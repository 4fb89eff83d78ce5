/* A STAND-IN for libnccl that moves nothing. A call fails unless its arguments are those that late_rank.py means. */
#include <stddef.h>
#include <string.h>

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
    *made = &communicator;
    return !(size == 2 && id.bytes[127] == 42 && rank >= 0 && rank < size);
}

int ncclAllReduce(void *from, void *to, size_t count, int type, int operation, void *own, void *stream) {
    return !(from && from == to && count == 250000 && type == 7 && operation == 0 && own == &communicator && stream);
}

int ncclCommDestroy(void *own) { return own != &communicator; }
