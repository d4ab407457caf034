/* Jobs that are alive together take different slots, on hosts a:2,b:2,c:2,d:2 of which the first job has a.
 * ranks: none
 */
#include "check.h"
#include <unistd.h>

static char *program;

/* Lists where `count` new ranks run, by the name that the test's stand-in for ssh leaves in HOST. With a
 * `role`, the first of them spawns one more, which is listed last. */
static MPI_Comm spawn(int count, const char *hint, char *role, char *hosts) {
    MPI_Comm children;
    MPI_Info info;
    MPI_Info_create(&info);
    if (hint) MPI_Info_set(info, "host", hint);
    MPI_Comm_spawn(program, (char *[]){role, NULL}, count, info, 0, MPI_COMM_SELF, &children, MPI_ERRCODES_IGNORE);
    MPI_Info_free(&info);
    memset(hosts, 0, 8);
    for (int i = 0; i < count + (role != NULL); i++) MPI_Recv(hosts + i, 1, MPI_CHAR, i % count, 0, children, MPI_STATUS_IGNORE);
    return children;
}

static void end(MPI_Comm children) {
    MPI_Barrier(children);
    MPI_Comm_disconnect(&children);
}

#define EXPECT(text) \
    if (strcmp(hosts, text)) FAIL("the ranks run on %s, not on %s", hosts, text)

int main(int argc, char **argv) {
    MPI_Comm parent, first = MPI_COMM_NULL, second = MPI_COMM_NULL;
    char hosts[8];
    check_init();
    program = argv[0];
    MPI_Comm_get_parent(&parent);
    if (parent != MPI_COMM_NULL) {
        MPI_Send(getenv("HOST"), 1, MPI_CHAR, 0, 0, parent);
        if (argc > 1) second = spawn(1, NULL, NULL, hosts), MPI_Send(hosts, 1, MPI_CHAR, 0, 0, parent);
        end(parent);
        if (argc > 1) end(second);
        return MPI_Finalize();
    }
    if (rank == 0) {
        first = spawn(1, "b", NULL, hosts);
        EXPECT("b");
        second = spawn(1, NULL, "nested", hosts);
        EXPECT("bc");
    }
    MPI_Barrier(MPI_COMM_WORLD);
    if (rank == 1) {
        first = spawn(3, NULL, NULL, hosts);
        EXPECT("cdd");
    }
    MPI_Barrier(MPI_COMM_WORLD);
    if (rank == 0) {
        end(second);
        /* Its slots, and its child's, are free once they have exited. Till then the first host takes more ranks. */
        for (int tries = 0; end(spawn(2, NULL, NULL, hosts)), strcmp(hosts, "bc"); tries++) CHECK(tries < 20), usleep(500000);
    }
    MPI_Barrier(MPI_COMM_WORLD);
    end(first);
    return MPI_Finalize();
}
