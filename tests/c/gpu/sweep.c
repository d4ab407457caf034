/* Every call that takes a buffer, in every form, gives on each kind of memory what it gives on the host.
 * Rank 0 prints the calls that it made. Arguments choose among the areas; `all` tries every mix in every form.
 *
 * ranks: none
 */
#include "words.h"

/* The case being run: `n` elements of `type` for each peer, in one of the forms of a call. */
static char *in, *out, *third, *spare;
static size_t bytes;
static int n, form, announce;
static MPI_Datatype type;
static MPI_Aint extent;
static MPI_Request request;

#define WORLD MPI_COMM_WORLD
#define LARGE (form % 2)
#define CALL(name, ...) ((void)(announce && puts(#name)), name(__VA_ARGS__))
#define EITHER(name, ...) (LARGE ? CALL(name##_c, __VA_ARGS__) : CALL(name, __VA_ARGS__))
#define WAITED(call) (call, MPI_Wait(&request, MPI_STATUS_IGNORE))
#define STARTED(call) (call, WAITED(MPI_Start(&request)), MPI_Request_free(&request))

#include "sweep-collectives.h"
#include "sweep-messages.h"
#include "sweep-storage.h"

enum { FORMS = 6, MOST = 20000, WIDEST = 16 };

/* Of `in`, then `out`, on even ranks and then on odd ones. `third` and `spare` go with `in`. */
static const GpuKind MIXES[][4] = {
    {GPU_DEVICE, GPU_DEVICE, GPU_DEVICE, GPU_DEVICE}, {GPU_DEVICE, GPU_DEVICE, GPU_HOST, GPU_HOST},
    {GPU_POOL, GPU_VIRTUAL, GPU_VIRTUAL, GPU_POOL},   {GPU_HOST, GPU_DEVICE, GPU_DEVICE, GPU_HOST},
    {GPU_MANAGED, GPU_PINNED, GPU_POOL, GPU_MANAGED}, {GPU_HOST, GPU_HOST, GPU_DEVICE, GPU_DEVICE},
};

static char *memory[GPU_KINDS][4], *initial[3];
static MPI_Datatype gappy;

static void run(void (*body)(void), const GpuKind *kinds, char *results) {
    char **buffers[] = {&in, &out, &third, &spare};
    for (int b = 0; b < 4; b++) *buffers[b] = memory[kinds[b == 1]][b];
    for (int b = 0; b < 3; b++) gpu_copy(*buffers[b], initial[b], bytes);
    body();
    for (int b = 0; b < 3; b++) gpu_copy(results + b * bytes, *buffers[b], bytes);
}

static void compare(const char *name, void (*body)(void), int mix, int is_long, int has_gaps) {
    static const GpuKind ON_HOST[] = {GPU_HOST, GPU_HOST};
    n = is_long ? MOST : 3, type = has_gaps ? gappy : MPI_INT64_T, extent = has_gaps ? WIDEST : 8;
    bytes = (size + 1) * n * extent;
    char *wanted = malloc(3 * bytes), *got = malloc(3 * bytes);
    announce = 0;
    run(body, ON_HOST, wanted);
    announce = rank == 0;
    run(body, MIXES[mix] + rank % 2 * 2, got);
    if (memcmp(wanted, got, 3 * bytes)) {
        size_t at = 0;
        while (wanted[at] == got[at]) at++;
        FAIL("%s, form %d, mix %d, n %d, gaps %d: buffer %zu differs at %zu", name, form, mix, n, has_gaps, at / bytes, at % bytes);
    }
    int changed = 0;
    for (int b = 0; b < 3; b++) changed |= memcmp(got + b * bytes, initial[b], bytes) != 0;
    MPI_Allreduce(MPI_IN_PLACE, &changed, 1, MPI_INT, MPI_LOR, WORLD);
    if (!changed) FAIL("%s did nothing", name);
    free(wanted), free(got);
}

static int given(const char *word, char **argv) {
    while (*++argv)
        if (!strcmp(*argv, word)) return 1;
    return 0;
}

int main(int argc, char **argv) {
#define CASE(body) {AREA, #body, body},
    static const struct {
        const char *area, *name;
        void (*body)(void);
    } cases[] = {
#define AREA "messages"
        MESSAGES(CASE)
#undef AREA
#define AREA "collectives"
        COLLECTIVES(CASE)
#undef AREA
#define AREA "windows"
        WINDOWS(CASE)
#undef AREA
#define AREA "files"
        FILES(CASE)
    };
    gpu_init();
    MPI_Datatype pair;
    MPI_Type_vector(2, 1, 2, MPI_INT, &pair);
    MPI_Type_create_resized(pair, 0, WIDEST, &gappy);
    MPI_Type_commit(&gappy);
    size_t most = (size + 1) * MOST * WIDEST;
    for (int b = 0; b < 3; b++) initial[b] = (char *)host_words(3 * rank + b, most / sizeof(int));
    /* Each buffer starts inside its allocation, and just short of where a chunk of virtual memory ends. */
    for (GpuKind kind = 0; kind < GPU_KINDS; kind++)
        for (int b = 0; b < 4; b++)
            memory[kind][b] = (char *)gpu_alloc(available(kind), GPU_CHUNK + most + 4096) + GPU_CHUNK - 16;

    int all = given("all", argv);
    for (int c = 0; c < LENGTH(cases); c++)
        for (form = 0; form < FORMS && (argc == 1 + all || given(cases[c].area, argv)); form++) {
            for (int i = 0; all && i < 4 * LENGTH(MIXES); i++) compare(cases[c].name, cases[c].body, i / 4, i % 2, i / 2 % 2);
            compare(cases[c].name, cases[c].body, 0, form == c % FORMS, c % 2);
            compare(cases[c].name, cases[c].body, 1 + (c + form) % 5, form == (c + 1) % FORMS, form % 2);
        }
    MPI_Finalize();
}
