/* Random series of short operations give what they would one by one, whether their target is polling, away, or by turns.
 * Given an argument, the kernel begins to refuse cross-process copies half way.
 * ranks: 2 3
 * scope: rankwire
 */
#include "confined/filter.h"
#include "windows.h"

/* Puts and gets each have a part of their own, since they may not meet other operations in an epoch. */
enum { PART = 6000, MOST = 200, ACCUMULATED = 0, PUT = PART, GOT = 2 * PART, INTS = 3 * PART };
static int model[INTS], operands[MOST][PART], results[MOST][PART], expected[MOST][PART], lengths[MOST];

static void operate(Window *w, int to, int number, int *put_end) {
    int kind = rand() % 6, ints = kind == 5 || rand() % 2 ? 1 : 1 + rand() % (rand() % 20 ? 40 : 5000);
    int start = kind == 0 ? PUT + *put_end : (kind == 1 ? GOT : ACCUMULATED) + rand() % 50;
    int *operand = operands[number], *result = results[number], *cells = model + start;
    MPI_Aint where = at(w, to, start);
    MPI_Op op = (MPI_Op[]){MPI_SUM, MPI_BXOR, MPI_REPLACE, MPI_NO_OP}[rand() % (kind == 2 ? 3 : 4)];
    if (kind == 0) ints = ints < PART - *put_end ? ints : 0, *put_end += ints + (*put_end + ints < PART && rand() % 2);
    for (int i = 0; i < ints; i++) operand[i] = rand() % 1000;
    lengths[number] = kind == 0 || kind == 2 ? 0 : ints;
    memcpy(expected[number], cells, lengths[number] * sizeof *cells);

    if (kind == 0) MPI_Put(operand, ints, MPI_INT, to, where, ints, MPI_INT, w->win), op = MPI_REPLACE;
    if (kind == 1) MPI_Get(result, ints, MPI_INT, to, where, ints, MPI_INT, w->win), op = MPI_NO_OP;
    if (kind == 2) MPI_Accumulate(operand, ints, MPI_INT, to, where, ints, MPI_INT, op, w->win);
    if (kind == 3) MPI_Get_accumulate(operand, ints, MPI_INT, result, ints, MPI_INT, to, where, ints, MPI_INT, op, w->win);
    if (kind == 4) {
        MPI_Request request;
        MPI_Rget_accumulate(operand, ints, MPI_INT, result, ints, MPI_INT, to, where, ints, MPI_INT, op, w->win, &request);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
        CHECK(!memcmp(result, cells, ints * sizeof *cells));
    }
    if (kind == 5) {
        operand[1] = *cells + rand() % 2, op = operand[1] == *cells ? MPI_REPLACE : MPI_NO_OP;
        MPI_Compare_and_swap(operand, operand + 1, result, MPI_INT, to, where, w->win);
    }
    for (int i = 0; i < ints && op != MPI_NO_OP; i++)
        cells[i] = op == MPI_SUM ? cells[i] + operand[i] : op == MPI_BXOR ? cells[i] ^ operand[i] : operand[i];
}

static int refuses;

static void series(Window *w) {
    int to = (rank + 1) % size, rounds = check_small() ? 30 : 600;
    for (int i = 0; i < INTS; i++) model[i] = w->memory[i] = i;
    MPI_Win_lock_all(0, w->win);
    MPI_Barrier(MPI_COMM_WORLD);
    for (int round = 0; round < rounds; round++) {
        int count = 1 + rand() % (rand() % 8 ? 4 : MOST), put_end = rand() % 50;
        if (refuses && round == rounds / 2) CHECK(!refuse_calls(SYS_process_vm_readv, SYS_process_vm_writev, EPERM));
        if (rand() % 10 == 0) usleep(300);
        for (int number = 0; number < count; number++) operate(w, to, number, &put_end);
        MPI_Win_flush(to, w->win);
        for (int number = 0; number < count; number++)
            CHECK(!memcmp(results[number], expected[number], lengths[number] * sizeof(int)));
    }
    MPI_Win_unlock_all(w->win);
    MPI_Sendrecv_replace(model, INTS, MPI_INT, to, 0, (rank + size - 1) % size, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    settled(w, 0);
    for (int i = 0; i < INTS; i++) CHECK_EQ(w->memory[i], model[i]);
}

int main(int argc, char **argv) {
    check_init();
    srand(rank + 1), refuses = argc > 1;
    on_each_kind(series, INTS);
    (void)argv;
    return MPI_Finalize();
}
