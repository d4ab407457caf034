/* A GPU faults, and then every rank makes a call: fault RANK|all WORDS send|allreduce.
 * The job must end with an error that names a driver call.
 *
 * ranks: none
 */
#include "words.h"

static void fault(void) {
    static const char ptx[] = ".version 6.3\n.target sm_53\n.address_size 64\n.visible .entry stop() { trap; }";
    void *module, *kernel;
    if (gpu_counter("contexts") >= 0) {
        GPU_TRY("mock_fault", "mock_fault", gpu.ordinal);
        return;
    }
    GPU_CALL("cuModuleLoadData", "", GPU_WORD(&module), GPU_WORD(ptx));
    GPU_CALL("cuModuleGetFunction", "", GPU_WORD(&kernel), GPU_WORD(module), GPU_WORD("stop"));
    int (*launch)(void *, int, int, int, int, int, int, int, void *, void *, void *);
    *(void **)&launch = dlsym(gpu.driver, "cuLaunchKernel");
    CHECK_EQ(launch(kernel, 1, 1, 1, 1, 1, 1, 0, gpu.stream, NULL, NULL), 0);
    CHECK(GPU_TRY("cuStreamSynchronize", "", GPU_WORD(gpu.stream)));
}

int main(int argc, char **argv) {
    gpu_init();
    CHECK_EQ(argc, 4);
    int n = atoi(argv[2]), *in = gpu_alloc(GPU_DEVICE, n * sizeof *in), *out = gpu_alloc(GPU_DEVICE, n * sizeof *out);
    for (int round = 0; round < 2; round++) {
        if (round && (rank == atoi(argv[1]) || !strcmp(argv[1], "all"))) fault();
        if (!strcmp(argv[3], "send")) pass_on(in, out, n, MPI_COMM_WORLD);
        else MPI_Allreduce(in, out, n, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    }
    MPI_Finalize();
}
