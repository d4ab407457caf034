/* All ranks exchange with all others at once, with many large and small messages in flight in both directions.
 * ranks: 2 4 9
 * scope: standard
 */
#include "pattern.h"

enum { IN_FLIGHT = 12 };

static int size_of(int from, int to, int number) { return ((from * 5 + to * 3 + number * 11) % 19) << (number % 4 * 5); }

int main(void) {
    check_init();
    int count = size * IN_FLIGHT;
    unsigned char *out[count], *in[count];
    MPI_Request requests[2 * count];
    MPI_Status statuses[2 * count];
    for (int i = 0; i < count; i++) {
        int peer = i % size, number = i / size, sent = size_of(rank, peer, number), due = size_of(peer, rank, number);
        MPI_Isend(out[i] = patterned(sent, rank + number), sent, MPI_BYTE, peer, 0, MPI_COMM_WORLD, &requests[count + i]);
        MPI_Irecv(in[i] = blank(due), due, MPI_BYTE, peer, 0, MPI_COMM_WORLD, &requests[i]);
    }
    MPI_Waitall(2 * count, requests, statuses);
    for (int i = 0; i < count; i++) {
        int peer = i % size, number = i / size;
        expect_status(&statuses[i], peer, 0, size_of(peer, rank, number));
        expect_pattern(in[i], size_of(peer, rank, number), peer + number);
        free(out[i]), free(in[i]);
    }
    return MPI_Finalize();
}
