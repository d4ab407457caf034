/* Shared windows lie end to end and take plain loads and stores; windows report their attributes.
 * ranks: 1 3
 * scope: standard
 */
#include "windows.h"

static void loads_and_stores(int contiguous) {
    MPI_Comm node;
    MPI_Info info;
    MPI_Win win;
    MPI_Aint bytes;
    int me, members, unit, *mine, *theirs, *next = NULL;
    MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &node);
    MPI_Comm_rank(node, &me), MPI_Comm_size(node, &members);
    MPI_Info_create(&info);
    MPI_Info_set(info, "alloc_shared_noncontig", contiguous ? "false" : "true");
    MPI_Win_allocate_shared(3 * me * sizeof(int), me + 1, info, node, &mine, &win);
    MPI_Win_lock_all(MPI_MODE_NOCHECK, win);
    for (int i = 0; i < 3 * me; i++) mine[i] = 100 * me + i;
    MPI_Win_sync(win), MPI_Barrier(node), MPI_Win_sync(win);
    for (int other = 1; other < members; other++) {
        MPI_Win_shared_query(win, other, &bytes, &unit, &theirs);
        CHECK(bytes == 3 * other * sizeof(int) && unit == other + 1);
        CHECK(other != me || theirs == mine);
        CHECK(!contiguous || other == 1 || theirs == next);
        for (int i = 0; i < 3 * other; i++) CHECK_EQ(theirs[i], 100 * other + i);
        next = theirs + 3 * other;
    }
    MPI_Win_shared_query(win, 0, &bytes, &unit, &theirs);
    CHECK(bytes == 0 && (contiguous || members == 1 || !theirs));
    MPI_Win_shared_query(win, MPI_PROC_NULL, &bytes, &unit, &theirs);
    CHECK(members == 1 ? bytes == 0 : bytes == 3 * sizeof(int) && theirs[0] == 100);
    MPI_Win_unlock_all(win);
    MPI_Win_free(&win), MPI_Info_free(&info), MPI_Comm_free(&node);
}

static void *attribute(const Window *w, int key) {
    void *value;
    int found;
    MPI_Win_get_attr(w->win, key, &value, &found);
    CHECK(found);
    return value;
}

static void attributes(Window *w) {
    const int flavors[] = {MPI_WIN_FLAVOR_CREATE, MPI_WIN_FLAVOR_CREATE, MPI_WIN_FLAVOR_ALLOCATE, MPI_WIN_FLAVOR_SHARED, MPI_WIN_FLAVOR_DYNAMIC};
    int dynamic = w->kind == DYNAMIC, members, me;
    MPI_Group group;
    CHECK(attribute(w, MPI_WIN_BASE) == (dynamic ? MPI_BOTTOM : w->memory));
    CHECK_EQ(*(MPI_Aint *)attribute(w, MPI_WIN_SIZE), dynamic ? 0 : 10 * sizeof(int));
    CHECK_EQ(*(int *)attribute(w, MPI_WIN_DISP_UNIT), dynamic ? 1 : sizeof(int));
    CHECK_EQ(*(int *)attribute(w, MPI_WIN_CREATE_FLAVOR), flavors[w->kind]);
    CHECK_EQ(*(int *)attribute(w, MPI_WIN_MODEL), MPI_WIN_UNIFIED);
    MPI_Win_get_group(w->win, &group);
    MPI_Group_size(group, &members), MPI_Group_rank(group, &me);
    CHECK(members == size && me == rank);
    MPI_Group_free(&group);
}

int main(void) {
    check_init();
    loads_and_stores(1), loads_and_stores(0);
    on_each_kind(attributes, 10);
    return MPI_Finalize();
}
