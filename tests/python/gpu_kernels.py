"""Messages beside CuPy kernels that have not finished, and beside a graph capture. It needs two ranks."""

import cupy
from mpi4py import MPI

comm = MPI.COMM_WORLD
other = 1 - comm.rank
cupy.cuda.Device(comm.rank % cupy.cuda.runtime.getDeviceCount()).use()

SLOW_FILL = cupy.RawKernel(
    """extern "C" __global__ void slow_fill(int *data, int count, int value, long long cycles) {
        for (long long start = clock64(); clock64() - start < cycles;) {}
        for (int i = threadIdx.x; i < count; i += blockDim.x) data[i] = value;
    }""",
    "slow_fill",
)


def slow_fill(array, value, cycles=50_000_000):
    SLOW_FILL((1,), (256,), (array, cupy.int32(array.size), cupy.int32(value), cupy.int64(cycles)))


def a_send_follows_a_kernel(array):
    if comm.rank == 0:
        slow_fill(array, 1)
        comm.Send(array, other)
    else:
        comm.Recv(array, other)
        assert (array == 1).all(), "old bytes were sent"


def a_receive_follows_a_kernel(array):
    if comm.rank == 0:
        array.fill(2)
        comm.Send(array, other)
    else:
        slow_fill(array, -1)
        comm.Recv(array, other)
        assert (array == 2).all(), "an earlier kernel overwrote the message"


def a_non_blocking_stream_overlaps(array):
    received, scratch, stream = cupy.empty_like(array), cupy.empty(1, cupy.int32), cupy.cuda.Stream(non_blocking=True)
    comm.Sendrecv(array, other, recvbuf=received, source=other)
    with stream:
        slow_fill(scratch, 0, cycles=1_000_000_000)
    comm.Sendrecv(array, other, recvbuf=received, source=other)
    assert not stream.done, "the exchange waited for a kernel on a non-blocking stream"
    stream.synchronize()


def a_capture_and_a_message_both_survive(array, non_blocking):
    received, captured = cupy.zeros_like(array), cupy.zeros(8, cupy.int32)
    array.fill(10 + comm.rank)
    cupy.cuda.Device().synchronize()
    requests = [comm.Irecv(received, other), comm.Isend(array, other)]
    with cupy.cuda.Stream(non_blocking=non_blocking) as stream:
        stream.begin_capture(cupy.cuda.runtime.streamCaptureModeGlobal)
        slow_fill(captured, 5, cycles=0)
        MPI.Request.Waitall(requests)
        stream.end_capture().launch()
    stream.synchronize()
    assert (captured == 5).all() and (received == 10 + other).all()


for count in (4, 4096, 1 << 18, 1 << 22):
    data = cupy.zeros(count, cupy.int32)
    for stream in (cupy.cuda.Stream.null, cupy.cuda.Stream(), cupy.cuda.Stream.ptds):
        with stream:
            a_send_follows_a_kernel(data)
            a_receive_follows_a_kernel(data)
    a_non_blocking_stream_overlaps(data)
    for non_blocking in (True, False):
        a_capture_and_a_message_both_survive(data, non_blocking)
