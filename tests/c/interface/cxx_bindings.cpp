/* The C++ bindings that MPI 3 removed, built with the real header of MPICH or of Open MPI 4.
 * ranks: none */
#include "check.h"

#include <complex>
#include <typeinfo>

/* The compiler cannot know the class of the result, so a call on it goes through the vtable. */
template <class T> static T &opaque(const T &object) {
    T *volatile pointer = const_cast<T *>(&object);
    return *pointer;
}

#define WORLD opaque(MPI::COMM_WORLD)

static void messages() {
    int next = (rank + 1) % size, previous = (rank + size - 1) % size, got[2] = {0}, two[2] = {rank, 7};
    MPI::Status status;
    CHECK(WORLD.Get_rank() == rank && WORLD.Get_size() == size && !WORLD.Is_inter());
    MPI::Request send = WORLD.Isend(two, 2, MPI::INT, next, 3);
    WORLD.Probe(MPI::ANY_SOURCE, MPI::ANY_TAG, status);
    CHECK(status.Get_source() == previous && opaque(status).Get_count(MPI::INT) == 2 && WORLD.Iprobe(previous, 3));
    WORLD.Recv(got, 2, MPI::INT, previous, 3);
    opaque(send).Wait();
    CHECK(got[0] == previous && send == MPI::REQUEST_NULL);
    WORLD.Sendrecv(two, 2, MPI::INT, previous, 4, got, 2, MPI::INT, next, 4, status);
    CHECK(got[0] == next && status.Get_tag() == 4);

    MPI::Prequest receive = WORLD.Recv_init(got, 1, MPI::INT, rank, 5);
    opaque(receive).Start();
    CHECK(!opaque(receive).Test());
    opaque(receive).Cancel();
    opaque(receive).Wait(status);
    CHECK(opaque(status).Is_cancelled());
    opaque(receive).Free();
}

static void multiply(const void *in, void *inout, int count, const MPI::Datatype &type) {
    CHECK(type == MPI::INT && type.Get_size() == sizeof(int));
    for (int i = 0; i < count; i++) static_cast<int *>(inout)[i] *= static_cast<const int *>(in)[i];
}

static void collectives() {
    MPI::Op product;
    product.Init(multiply, true);
    int two = 2, result = 0;
    WORLD.Allreduce(&two, &result, 1, MPI::INT, product);
    CHECK(result == 1 << size && opaque(product).Is_commutative());
    opaque(product).Free();
    std::complex<double> sum(1, 2);
    WORLD.Allreduce(MPI::IN_PLACE, &sum, 1, MPI::DOUBLE_COMPLEX, MPI::SUM);
    CHECK(sum == std::complex<double>(size, 2 * size));

    int out[2] = {rank, rank}, in[2], counts[2] = {1, 1}, starts[2] = {0, sizeof(int)};
    MPI::Datatype types[2] = {MPI::INT, MPI::INT};
    WORLD.Alltoallw(out, counts, starts, types, in, counts, starts, types);
    CHECK(in[0] == 0 && in[1] == 1);
}

static void datatypes() {
    int global = 10, how = MPI::DISTRIBUTE_BLOCK, block = MPI::DISTRIBUTE_DFLT_DARG, integers[3], position = 0;
    MPI::Datatype part = opaque(MPI::INT).Create_darray(size, rank, 1, &global, &how, &block, &size, MPI::ORDER_C);
    CHECK_EQ(opaque(part).Get_size(), 5 * sizeof(int));
    opaque(part).Free();
    MPI::Datatype vector = opaque(MPI::INT).Create_vector(2, 1, 2), element;
    opaque(vector).Commit();
    opaque(vector).Get_contents(3, 0, 1, integers, NULL, &element);
    CHECK(element == MPI::INT && integers[2] == 2);
    int values[3] = {4, 5, 6}, packed[2];
    opaque(vector).Pack(values, 1, packed, sizeof packed, position, MPI::COMM_WORLD);
    position = 0;
    MPI::INT.Unpack(packed, sizeof packed, values, 2, position, MPI::COMM_WORLD);
    CHECK(values[0] == 4 && values[1] == 6);
    opaque(vector).Free();
    CHECK(vector == MPI::DATATYPE_NULL);
}

static int copies, deletions, errors;

static int copy(const MPI::Comm &comm, int, void *state, void *value, void *copied, bool &keep) {
    CHECK(dynamic_cast<const MPI::Cartcomm *>(&comm) && state == &copies);
    *static_cast<void **>(copied) = value;
    keep = true;
    return copies++, MPI::SUCCESS;
}

static int discard(MPI::Comm &, int, void *value, void *) { return ++*static_cast<int *>(value), MPI::SUCCESS; }

static void handler(MPI::Comm &comm, int *code, ...) {
    CHECK(comm.Get_size() == size && MPI::Get_error_class(*code) == MPI::ERR_OTHER);
    errors++;
}

static void communicators() {
    bool periodic = true, keep = true, found = false;
    int length, coordinate, source, destination;
    MPI::Cartcomm ring = WORLD.Create_cart(1, &size, &periodic, false);
    opaque(ring).Get_topo(1, &length, &found, &coordinate);
    opaque(ring).Shift(0, 1, source, destination);
    CHECK(found && length == size && coordinate == rank && destination == (rank + 1) % size);
    MPI::Cartcomm same = opaque(ring).Sub(&keep);
    CHECK(opaque(same).Get_dim() == 1 && opaque(same).Get_topology() == MPI::CART);

    int key = MPI::Comm::Create_keyval(copy, discard, &copies);
    void *value;
    opaque(ring).Set_attr(key, &deletions);
    MPI::Comm &clone = opaque<MPI::Comm>(ring).Clone();
    CHECK(typeid(clone) == typeid(MPI::Cartcomm) && clone.Get_attr(key, &value) && value == &deletions);
    clone.Set_errhandler(MPI::Comm::Create_errhandler(handler));
    clone.Call_errhandler(MPI::ERR_OTHER);
    clone.Free();
    delete &clone;
    CHECK(copies == 1 && deletions == 1 && errors == 1);

    MPI::Intracomm alone = WORLD.Split(rank, 0);
    MPI::Intercomm both = opaque(alone).Create_intercomm(0, MPI::COMM_WORLD, 1 - rank, 9);
    CHECK_EQ(opaque(both).Get_remote_size(), 1);
    CHECK_EQ(opaque(both).Merge(rank == 0).Get_rank(), 1 - rank);
    CHECK_EQ(opaque(WORLD.Get_group()).Excl(1, &rank).Get_rank(), MPI::UNDEFINED);
}

static int query(void *, MPI::Status &status) { return status.Set_elements(MPI::INT, 3), MPI::SUCCESS; }
static int release(void *state) { return ++*static_cast<int *>(state), MPI::SUCCESS; }
static int cancel(void *, bool) { return MPI::SUCCESS; }

static void requests_windows_and_files() {
    int released = 0, exposed = -1;
    MPI::Status status;
    MPI::Grequest request = MPI::Grequest().Start(query, release, cancel, &released);
    opaque(request).Complete();
    opaque(request).Wait(status);
    CHECK(released == 1 && status.Get_count(MPI::INT) == 3);

    MPI::Win window = MPI::Win::Create(&exposed, sizeof exposed, 1, MPI::INFO_NULL, MPI::COMM_WORLD);
    opaque(window).Fence(0);
    opaque(window).Put(&rank, 1, MPI::INT, 1 - rank, 0, 1, MPI::INT);
    opaque(window).Fence(0);
    opaque(window).Free();
    CHECK(exposed == 1 - rank && window == MPI::WIN_NULL);

    int mode = MPI::MODE_CREATE | MPI::MODE_RDWR | MPI::MODE_DELETE_ON_CLOSE;
    MPI::File file = MPI::File::Open(MPI::COMM_WORLD, "cxx", mode, MPI::INFO_NULL);
    opaque(file).Set_view(0, MPI::INT, MPI::INT, "native", MPI::INFO_NULL);
    opaque(file).Set_atomicity(true);
    opaque(file).Write_at_all(rank, &rank, 1, MPI::INT);
    WORLD.Barrier();
    opaque(file).Read_at(rank, &exposed, 1, MPI::INT, status);
    CHECK(exposed == rank && opaque(file).Get_size() == 2 * sizeof(int) && opaque(file).Get_atomicity());
    opaque(file).Close();
}

static void exceptions() {
#ifdef MPICH
    WORLD.Set_errhandler(MPI::ERRORS_THROW_EXCEPTIONS);
    try {
        WORLD.Isend(&rank, 1, MPI::INT, 77, 0);
        FAIL("nothing was thrown");
    } catch (MPI::Exception &exception) {
        CHECK_EQ(exception.Get_error_class(), MPI::ERR_RANK);
    }
#endif
}

int main(int argc, char **argv) {
    CHECK(MPI::Init_thread(argc, argv, MPI::THREAD_FUNNELED) >= MPI::THREAD_FUNNELED && MPI::Is_initialized());
    check_world();
    CHECK_EQ(size, 2);
    messages(), collectives(), datatypes(), communicators(), requests_windows_and_files(), exceptions();
    char version[MPI_MAX_LIBRARY_VERSION_STRING];
    MPI_Get_library_version(version, &argc);
    if (rank == 0) printf("%.8s\n", version);
    MPI::Finalize();
}
