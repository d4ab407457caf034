/* A reduction that rounds gives the same bits wherever its buffers are, and on every rank.
 *
 * ranks: none
 */
#include "words.h"

enum { MOST = 1 << 20 };
enum { ALLREDUCE, REDUCE, SCAN, REDUCE_SCATTER, CALLS };
enum { PLAIN, MIXED, POOL, PLACES };

static void reduce(int call, const void *in, void *out, int n, MPI_Datatype type, MPI_Op op) {
    if (call == ALLREDUCE) MPI_Allreduce(in, out, n, type, op, MPI_COMM_WORLD);
    if (call == REDUCE) MPI_Reduce(in, out, n, type, op, size - 1, MPI_COMM_WORLD);
    if (call == SCAN) MPI_Scan(in, out, n, type, op, MPI_COMM_WORLD);
    if (call == REDUCE_SCATTER) MPI_Reduce_scatter_block(in, out, n / size, type, op, MPI_COMM_WORLD);
}

int main(void) {
    gpu_init();
    const struct {
        MPI_Datatype type;
        MPI_Op op;
    } cases[] = {{MPI_FLOAT, MPI_SUM},           {MPI_DOUBLE, MPI_PROD},   {MPIX_C_FLOAT16, MPI_SUM},
                 {MPIX_BFLOAT16, MPI_SUM},       {MPI_FLOAT, MPI_MAX},     {MPI_C_FLOAT_COMPLEX, MPI_PROD},
                 {MPI_DOUBLE_INT, MPI_MINLOC},   {MPI_C_BOOL, MPI_LXOR},   {MPI_INT64_T, MPI_MIN},
                 {MPI_FLOAT, MPI_LAND}};
    unsigned char *in = malloc(MOST), *wanted = malloc(MOST), *got = malloc(MOST), *blank = calloc(MOST, 1);
    void *plain_in = gpu_alloc(GPU_DEVICE, MOST), *plain_out = gpu_alloc(GPU_DEVICE, MOST);
    void *pool_in = gpu_alloc(available(GPU_POOL), MOST), *pool_out = gpu_alloc(available(GPU_POOL), MOST);
    /* Every other byte is an exponent near 1, so that sums round; a few make NaNs. */
    srand(rank + 1);
    for (int i = 0; i < MOST; i++) in[i] = i % 2 && rand() % 64 ? 0x3e + rand() % 3 + rand() % 2 * 0x80 : rand();
    gpu_copy(plain_in, in, MOST), gpu_copy(pool_in, in, MOST);

    for (int c = 0; c < LENGTH(cases); c++)
        for (int bytes = 256; bytes <= MOST; bytes *= 64)
            for (int call = 0; call < (bytes == MOST && c ? 1 : CALLS); call++) {
                MPI_Aint lb, extent;
                MPI_Type_get_extent(cases[c].type, &lb, &extent);
                int n = bytes / extent - 1;
                reduce(call, in, memset(wanted, 0, bytes), n, cases[c].type, cases[c].op);
                for (int place = 0; place < PLACES; place++) {
                    int on_host = place == MIXED && rank % 2;
                    void *device_in = place == POOL ? pool_in : plain_in, *device_out = place == POOL ? pool_out : plain_out;
                    gpu_copy(on_host ? got : device_out, blank, bytes);
                    reduce(call, on_host ? in : device_in, on_host ? got : device_out, n, cases[c].type, cases[c].op);
                    if (!on_host) gpu_copy(got, device_out, bytes);
                    if (memcmp(got, wanted, bytes)) FAIL("case %d, call %d, %d bytes, place %d", c, call, bytes, place);
                }
                MPI_Bcast(got, bytes, MPI_BYTE, 0, MPI_COMM_WORLD);
                CHECK(call != ALLREDUCE || !memcmp(got, wanted, bytes));
            }
    MPI_Finalize();
}
