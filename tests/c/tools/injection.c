/* Stands for Nsight Systems' NVTX injection and for rocprof's ROCTX library. It prints each range as it opens and closes.
 * ranks: none
 */
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>

int roctxRangePushA(const char *name) { return printf("roctx(%s", name); }
int roctxRangePop(void) { return puts(")"); }
static int push(const char *name) { return printf("nvtx(%s", name); }
static int pop(void) { return puts(")"); }
static void ignore(void) {}

typedef void (*Function)(void);
struct Callbacks {
    size_t size;
    int (*table_of)(int module, Function ***table, unsigned *length);
};
struct Version {
    size_t size;
    uint32_t version, reserved;
    void (*announce)(uint32_t version);
};

/* It fills every slot that NVTX 3 has, as the real tool may. */
int InitializeInjectionNvtx2(const void *(*export_table)(uint32_t id)) {
    const unsigned lengths[] = {0, 16, 9, 15, 7, 16, 7};
    const struct Callbacks *callbacks = export_table(1);
    const struct Version *version = export_table(3);
    if (callbacks->size < sizeof *callbacks || version->size < sizeof *version || version->version < 2) return 0;
    version->announce(3);
    for (int module = 1; module <= 6; module++) {
        Function **table;
        unsigned length;
        if (!callbacks->table_of(module, &table, &length) || length != lengths[module]) return 0;
        for (unsigned slot = 1; slot < length; slot++) *table[slot] = ignore;
        if (module == 1) *table[9] = (Function)push, *table[11] = (Function)pop;
    }
    return !callbacks->table_of(7, NULL, NULL) && !export_table(2);
}
