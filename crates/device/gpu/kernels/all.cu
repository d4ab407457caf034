// Every kernel. src/kernels.rs joins the same files in the same order for hiprtc.
#include "platform.cu"
#include "copy.cu"
#include "reduce.cu"
#include "measure.cu"
#include "stream.cu"
#include "stream_messages.cu"
#include "stream_collective.cu"
#include "entry.cu"
