/* The tool interface shows the settings and counts the bytes sent.
 * ranks: 1
 * scope: rankwire
 */
#include "check.h"

static char text[1024];

static MPI_T_cvar_handle open_setting(const char *name) {
    MPI_T_cvar_handle handle;
    MPI_Datatype type;
    int index, count, length = 0;
    CHECK_EQ(MPI_T_cvar_get_index(name, &index), MPI_SUCCESS);
    MPI_T_cvar_get_info(index, NULL, &length, NULL, &type, NULL, NULL, NULL, NULL, NULL);
    CHECK(length == (int)strlen(name) + 1 && type == MPI_CHAR);
    MPI_T_cvar_handle_alloc(index, NULL, &handle, &count);
    CHECK(count <= (int)sizeof text);
    return handle;
}

static void send_to_self(int bytes) {
    MPI_Sendrecv(text, bytes, MPI_BYTE, 0, 0, text + 512, bytes, MPI_BYTE, 0, 0, MPI_COMM_SELF, MPI_STATUS_IGNORE);
}

static void counting(void) {
    MPI_T_pvar_session session;
    MPI_T_pvar_handle handles[32];
    unsigned long long value, sum = 0;
    int counters, count, category;
    MPI_T_category_get_index("traffic", &category);
    MPI_T_category_get_info(category, NULL, NULL, NULL, NULL, NULL, &count, NULL);
    MPI_T_pvar_get_num(&counters);
    CHECK(counters == count && counters <= LENGTH(handles));
    MPI_T_pvar_session_create(&session);
    for (int i = 0; i < counters; i++) MPI_T_pvar_handle_alloc(session, i, NULL, handles + i, &count);
    send_to_self(1);
    MPI_T_pvar_start(session, MPI_T_PVAR_ALL_HANDLES);
    send_to_self(300);
    MPI_T_pvar_stop(session, MPI_T_PVAR_ALL_HANDLES);
    send_to_self(2);
    for (int i = 0; i < counters; i++) {
        CHECK_EQ(MPI_T_pvar_readreset(session, handles[i], &value), MPI_SUCCESS);
        sum += value;
        MPI_T_pvar_read(session, handles[i], &value);
        CHECK_EQ(value, 0);
    }
    CHECK_EQ(sum, 300);
    MPI_T_pvar_session_free(&session);
    CHECK_EQ(MPI_T_pvar_read(session, handles[0], &value), MPI_T_ERR_INVALID_SESSION);
}

int main(void) {
    int provided, count;
    CHECK_EQ(MPI_T_cvar_get_num(&count), MPI_T_ERR_NOT_INITIALIZED);
    MPI_T_init_thread(MPI_THREAD_SINGLE, &provided);
    MPI_T_cvar_handle limit = open_setting("RANKWIRE_UNMATCHED_LIMIT");
    CHECK_EQ(MPI_T_cvar_write(limit, "plenty"), MPI_T_ERR_INVALID);
    CHECK_EQ(MPI_T_cvar_write(limit, "65536k"), MPI_SUCCESS);
    check_init();
    MPI_T_cvar_read(limit, text);
    CHECK(!strcmp(text, "64M"));
    CHECK_EQ(MPI_T_cvar_write(limit, "1G"), MPI_T_ERR_CVAR_SET_NEVER);
    CHECK_EQ(MPI_T_cvar_get_index("RANKWIRE_NOTHING", &count), MPI_T_ERR_INVALID_NAME);
    MPI_T_event_get_num(&count);
    CHECK_EQ(count, 0);
    CHECK_EQ(MPI_T_event_get_index("anything", &count), MPI_T_ERR_INVALID_NAME);
    counting();
    MPI_Finalize();
    return MPI_T_finalize();
}
