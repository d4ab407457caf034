/* Attributes and their callbacks, which call MPI themselves, and names.
 * ranks: 1 2
 * scope: standard
 */
#include "check.h"

static intptr_t deleted;

static int add_size(MPI_Comm comm, int key, void *state, void *in, void *out, int *keep) {
    int members;
    MPI_Comm_size(comm, &members);
    *(intptr_t *)out = (intptr_t)in + members;
    *keep = 1;
    return (intptr_t)state;
}

/* Appends the value as a digit. */
static int note(MPI_Comm comm, int key, void *value, void *state) {
    MPI_Barrier(MPI_COMM_SELF);
    deleted = 10 * deleted + (intptr_t)value;
    return MPI_SUCCESS;
}

static intptr_t attribute(MPI_Comm comm, int key) {
    intptr_t value;
    int found;
    MPI_Comm_get_attr(comm, key, &value, &found);
    return found ? value : -1;
}

static void copies(void) {
    int added, same, dropped, failing;
    MPI_Comm old, new;
    MPI_Comm_create_keyval(add_size, note, &added, NULL);
    MPI_Comm_create_keyval(MPI_COMM_DUP_FN, MPI_COMM_NULL_DELETE_FN, &same, NULL);
    MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, MPI_COMM_NULL_DELETE_FN, &dropped, NULL);
    MPI_Comm_dup(MPI_COMM_WORLD, &old);
    MPI_Comm_set_attr(old, added, (void *)1);
    MPI_Comm_set_attr(old, added, (void *)2);
    CHECK_EQ(deleted, 1);
    MPI_Comm_set_attr(old, same, (void *)3);
    MPI_Comm_set_attr(old, dropped, (void *)4);
    MPI_Comm_dup(old, &new);
    CHECK(attribute(new, added) == 2 + size && attribute(new, same) == 3 && attribute(new, dropped) == -1);
    MPI_Comm_delete_attr(old, added);
    MPI_Comm_free_keyval(&added);
    CHECK_EQ(added, MPI_KEYVAL_INVALID);
    MPI_Comm_free(&new);
    CHECK_EQ(deleted, 122 + size);

    MPI_Comm_create_keyval(add_size, MPI_COMM_NULL_DELETE_FN, &failing, (void *)MPI_ERR_NO_SPACE);
    MPI_Comm_set_attr(old, failing, NULL);
    MPI_Comm_set_errhandler(old, MPI_ERRORS_RETURN);
    CHECK_ERROR(MPI_Comm_dup(old, &new), MPI_ERR_NO_SPACE);
    MPI_Comm_free(&old);
}

static void on_a_datatype(void) {
    int key, found, length;
    void *value;
    char name[MPI_MAX_OBJECT_NAME];
    MPI_Datatype copy;
    MPI_Type_create_keyval(MPI_TYPE_DUP_FN, MPI_TYPE_NULL_DELETE_FN, &key, NULL);
    MPI_Type_set_attr(MPI_INT, key, &key);
    MPI_Type_dup(MPI_INT, &copy);
    MPI_Type_get_attr(copy, key, &value, &found);
    CHECK(found && value == &key);
    MPI_Type_set_name(copy, "a copy");
    MPI_Type_get_name(copy, name, &length);
    CHECK(!strcmp(name, "a copy") && length == 6);
    MPI_Type_free(&copy);
    MPI_Type_delete_attr(MPI_INT, key);
}

int main(void) {
    check_init();
    CHECK(*(int *)attribute(MPI_COMM_WORLD, MPI_TAG_UB) >= 32767);
    copies();
    on_a_datatype();
    for (intptr_t value = 1; value <= 3; value++) {
        int key;
        MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, note, &key, NULL);
        MPI_Comm_set_attr(MPI_COMM_SELF, key, (void *)value);
        MPI_Comm_free_keyval(&key);
    }
    deleted = 0;
    MPI_Finalize();
    CHECK_EQ(deleted, 321);
    return 0;
}
