// Stands in for NVIDIA's driver and libraries, under MXNet's real CUDA build.
//
// No kernel runs and no value is kept: all that is read from a card is 0, or floats of
// STANDIN_VALUE. Device pointers lead nowhere, so host code that follows one crashes, as it would
// with a real card. A function that is not here reports success and writes nothing. If one should
// have reported a size, MXNet seems to run out of memory.
//
// STANDIN_GPUS, STANDIN_GB, STANDIN_CAPABILITY and STANDIN_DRIVER describe the machine.
// With STANDIN_HUB, fast links lead only to and from that card.
// STANDIN_LOG names a file that gets a line for each event that a test may ask about.
#define _GNU_SOURCE
#include <fcntl.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { OK = 0, INVALID_VALUE = 1, NO_MEMORY = 2, BAD_LAUNCH = 9, NO_DEVICE = 100, BAD_DEVICE = 101 };
enum { MAX_CARDS = 16, FLOAT16 = 2 };

static double setting(const char* name, double usual) {
  return getenv(name) ? atof(getenv(name)) : usual;
}

static void note(const char* format, ...) {
  if (!getenv("STANDIN_LOG")) return;
  char line[200];
  va_list values;
  va_start(values, format);
  vsnprintf(line, sizeof line, format, values);
  va_end(values);
  int log = open(getenv("STANDIN_LOG"), O_WRONLY | O_APPEND | O_CREAT, 0644);
  dprintf(log, "%d %s\n", getpid(), line);
  close(log);
}

// Errors. As in CUDA, a thread's last one stays until cudaGetLastError takes it.

static __thread int last_error;
static int fail(int error) { return last_error = error; }
int cudaPeekAtLastError(void) { return last_error; }

int cudaGetLastError(void) {
  int error = last_error;
  last_error = OK;
  return error;
}

const char* cudaGetErrorString(int error) {
  return error == NO_MEMORY    ? "out of memory"
         : error == BAD_LAUNCH ? "invalid configuration argument"
         : error == BAD_DEVICE ? "invalid device ordinal"
                               : "invalid argument";
}
const char* cudaGetErrorName(int error) { return cudaGetErrorString(error); }

// Cards. As in CUDA, the visible ones are fixed at first use, and end before the first unknown one.

static int cards[MAX_CARDS], card_count;
static __thread int device;

static void find_cards(void) {
  const char* listed = getenv("CUDA_VISIBLE_DEVICES");
  char* rest = strdup(listed ? listed : "0,1,2,3,4,5,6,7");
  for (char* entry; (entry = strsep(&rest, ",")) && *entry;) {
    if (atoi(entry) >= setting("STANDIN_GPUS", 4)) break;
    cards[card_count++] = atoi(entry);
  }
}

static int visible(void) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, find_cards);
  return card_count;
}

// What a card has been asked for. A call into cuBLAS or cuDNN counts as one launch.
static atomic_long launches[MAX_CARDS], syncs[MAX_CARDS];
long standin_launches(int card) { return launches[card]; }
long standin_syncs(int card) { return syncs[card]; }

static int launched(void) { return launches[device]++, OK; }
int cudaStreamSynchronize(void) { return syncs[device]++, OK; }
int cudaMemsetAsync(void) { return launched(); }
int cuLaunchKernel(void) { return launched(); }

// The first call that needs a context opens the card, which takes memory from its other users.
static int open_card(void) {
  static atomic_bool opened[MAX_CARDS];
  if (visible() && !atomic_exchange(&opened[device], 1)) note("open %d", cards[device]);
  return OK;
}

int cuInit(unsigned flags) { return visible() ? OK : NO_DEVICE; }
int cudaGetDeviceCount(int* count) { return (*count = visible()) ? OK : NO_DEVICE; }
int cudaGetDevice(int* found) { return *found = device, OK; }
int cudaSetDevice(int to) { return to < visible() ? (device = to, OK) : fail(BAD_DEVICE); }
int cuDeviceGet(int* found, int number) { return (*found = number) < visible() ? OK : BAD_DEVICE; }
int cuDeviceGetUuid_v2(char* uuid, int number) { return memset(uuid, cards[number], 16), OK; }
int cuDriverGetVersion(int* version) { return *version = setting("STANDIN_DRIVER", 12000), OK; }
int cudaDriverGetVersion(int* version) { return cuDriverGetVersion(version); }

static int linked(int from, int to) {
  int hub = setting("STANDIN_HUB", -1);
  return from != to && (hub < 0 || cards[from] == hub || cards[to] == hub);
}
int cudaDeviceCanAccessPeer(int* can, int from, int to) { return *can = linked(from, to), OK; }

// Only the search for a tree asks how good a link is.
int cudaDeviceGetP2PAttribute(int* rank, int attribute, int from, int to) {
  note("link %d %d", cards[from], cards[to]);
  return *rank = linked(from, to), OK;
}

int cudaDeviceGetAttribute(int* value, int attribute, int number) {
  int capability = setting("STANDIN_CAPABILITY", 80);
  switch (attribute) {
    case 1: return *value = 1024, OK;    // Threads per block.
    case 5: return *value = INT32_MAX, OK;  // Blocks along x.
    case 8: return *value = 49152, OK;   // Shared memory per block.
    case 10: return *value = 32, OK;     // Threads per warp.
    case 16: return *value = 108, OK;    // Multiprocessors.
    case 39: return *value = 2048, OK;   // Threads per multiprocessor.
    case 75: return *value = capability / 10, OK;
    case 76: return *value = capability % 10, OK;
    case 81: return *value = 167936, OK;  // Shared memory per multiprocessor.
    default: return *value = 1, OK;
  }
}

typedef struct {
  char name_and_memory[320];
  int threads_per_block, limits[9], major, minor, alignments[5], multiprocessors;
  char rest[336];
} Properties;

int cudaGetDeviceProperties(Properties* found, int number) {
  int capability = setting("STANDIN_CAPABILITY", 80);
  *found = (Properties){.threads_per_block = 1024, .major = capability / 10,
                        .minor = capability % 10, .multiprocessors = 108};
  return OK;
}

// Memory. A device pointer is a marker, the number of its block, and an offset.

#define MARKER (1ul << 62)
enum { OFFSET_BITS = 36 };
static struct { size_t bytes; int device; } blocks[1 << 22];
static atomic_size_t block_count, used[MAX_CARDS], peak[MAX_CARDS];
long standin_held(int card) { return used[card]; }
long standin_peak(int card) { return peak[card]; }

static size_t capacity(void) { return setting("STANDIN_GB", 16) * (1 << 30); }
static int is_on_card(const void* pointer) { return ((size_t)pointer & MARKER) != 0; }
static size_t block_of(const void* pointer) { return ((size_t)pointer - MARKER) >> OFFSET_BITS; }

int cudaMalloc(void** pointer, size_t bytes) {
  open_card();
  if (used[device] + bytes > capacity()) return fail(NO_MEMORY);
  size_t block = block_count++;
  blocks[block].bytes = bytes;
  blocks[block].device = device;
  note("hold %d %zu", cards[device], used[device] += bytes);
  if (used[device] > peak[device]) peak[device] = used[device];
  return *pointer = (void*)(MARKER + (block << OFFSET_BITS)), OK;
}

int cudaFree(void* pointer) {
  if (!pointer) return OK;
  size_t block = block_of(pointer);
  if (!blocks[block].bytes) return note("freed_twice"), fail(INVALID_VALUE);
  used[blocks[block].device] -= blocks[block].bytes;
  return blocks[block].bytes = 0, OK;
}

int cudaMallocPitch(void** pointer, size_t* pitch, size_t width, size_t height) {
  return *pitch = width, cudaMalloc(pointer, width * height);
}

int cudaMemGetInfo(size_t* unused, size_t* all) {
  return *all = capacity(), *unused = *all - used[device], open_card();
}

int cudaHostAlloc(void** pointer, size_t bytes) {
  note("pinned %zu", bytes);
  return *pointer = aligned_alloc(64, (bytes + 63) / 64 * 64), open_card();
}
int cudaFreeHost(void* pointer) { return free(pointer), OK; }

int cudaMemcpy(char* to, const char* from, size_t bytes) {
  if (is_on_card(to)) return OK;
  if (!is_on_card(from)) return memmove(to, from, bytes), OK;
  const float value = setting("STANDIN_VALUE", 0);
  for (size_t at = 0; at < bytes; at++) to[at] = ((const char*)&value)[at % 4];
  return OK;
}

// Operators read a number for themselves this way: an index that they check, or Adam's factor.
// With STANDIN_VALUE it is the integer 1, which is a good index and as a float is not 0.
int cudaMemcpyAsync(char* to, const char* from, size_t bytes) {
  if (!is_on_card(from) || is_on_card(to)) return cudaMemcpy(to, from, bytes);
  memset(to, 0, bytes);
  return to[0] = setting("STANDIN_VALUE", 0) != 0, OK;
}

int cudaMemcpy2DAsync(char* to, size_t to_pitch, const char* from, size_t from_pitch, size_t width,
                      size_t height) {
  for (size_t row = 0; row < height && !is_on_card(to); row++)
    cudaMemcpy(to + row * to_pitch, from + row * from_pitch, width);
  return OK;
}

// Kernels. A launch is checked against the limits of real cards.

typedef struct { unsigned x, y, z; } Dimensions;
static __thread struct { Dimensions grid, block; size_t shared; void* stream; } configured;

int __cudaPushCallConfiguration(Dimensions grid, Dimensions block, size_t shared, void* stream) {
  return configured = (typeof(configured)){grid, block, shared, stream}, OK;
}

int __cudaPopCallConfiguration(Dimensions* grid, Dimensions* block, size_t* shared, void** stream) {
  *grid = configured.grid, *block = configured.block;
  return *shared = configured.shared, *stream = configured.stream, OK;
}

int cudaLaunchKernel(void* kernel, Dimensions grid, Dimensions block, void** values, size_t shared) {
  unsigned threads = block.x * block.y * block.z;
  if (grid.x && grid.y && grid.z && grid.y < 65536 && grid.z < 65536 && threads &&
      threads <= 1024 && shared <= 49152)
    return launched();
  return note("bad_launch"), fail(BAD_LAUNCH);
}

typedef struct { size_t memory[3]; int threads, registers, ptx, binary, rest[4]; } Attributes;

int cudaFuncGetAttributes(Attributes* found) {
  return *found = (Attributes){.threads = 1024, .ptx = 80, .binary = 80}, OK;
}
int cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(int* count) { return *count = 2, OK; }

// Handles, which MXNet compares with NULL.

static int handle(void** made) { return *made = malloc(1), open_card(); }
int cudaStreamCreate(void** made) { return handle(made); }
int cublasCreate_v2(void** made) {
  if (setting("NVIDIA_TF32_OVERRIDE", 1)) note("tf32");
  return handle(made);
}
int cudnnCreate(void** made) { return handle(made); }
int curandCreateGenerator(void** made) { return handle(made); }
int cusolverDnCreate(void** made) { return handle(made); }
int cuModuleGetFunction(void** made) { return note("fused"), handle(made); }
int ncclCommInitAll(void** made, int count) { return note("nccl %d", count), OK; }
void** __cudaRegisterFatBinary(void) { return calloc(1, sizeof(void*)); }

// Matrix products. Tensor cores are fastest on float16 matrices whose widths are multiples of 8.

static int product(int type, int flip_a, int flip_b, int m, int n, int k) {
  if (type == FLOAT16) note("half %d %d %d", flip_a ? k : m, flip_b ? n : k, m);
  return launched();
}

#define PRODUCT void *blas, int flip_a, int flip_b, int m, int n, int k, void *alpha, void *a
int cublasGemmEx(PRODUCT, int type) { return product(type, flip_a, flip_b, m, n, k); }
int cublasSgemmEx(PRODUCT, int type) { return product(type, flip_a, flip_b, m, n, k); }
int cublasGemmStridedBatchedEx(void) { return launched(); }
int cublasHgemmStridedBatched(void) { return note("half_sums"), launched(); }
int cublasSgemmStridedBatched(void) { return launched(); }
int cublasSgemm_v2(void) { return launched(); }
int cublasSdot_v2(void) { return launched(); }

// cuDNN: the sizes that MXNet allocates or checks for an LSTM and for dropout.

typedef struct { int units, directions, layers; } Lstm;
typedef struct { int type, rows, width; } Tensor;

size_t cudnnGetVersion(void) { return 8500; }
int cudnnCreateRNNDescriptor(Lstm** made) { return *made = malloc(sizeof(Lstm)), OK; }
int cudnnCreateTensorDescriptor(Tensor** made) { return *made = calloc(1, sizeof(Tensor)), OK; }
int cudnnDestroyRNNDescriptor(Lstm* lstm) { return free(lstm), OK; }
int cudnnDestroyTensorDescriptor(Tensor* tensor) { return free(tensor), OK; }

int cudnnSetTensorNdDescriptor(Tensor* tensor, int type, int axes, const int* shape) {
  return *tensor = (Tensor){type, shape[0], shape[1]}, OK;
}

int cudnnSetRNNDescriptor_v6(void* dnn, Lstm* lstm, int units, int layers, void* dropout,
                             int input_mode, int both_ways) {
  return *lstm = (Lstm){units, 1 + both_ways, layers}, OK;
}

int cudnnGetRNNParamsSize(void* dnn, Lstm* lstm, Tensor* input, size_t* bytes, int type) {
  size_t inputs = input->width + (lstm->layers - 1) * lstm->directions * lstm->units;
  size_t values = 4 * lstm->directions * lstm->units * (inputs + lstm->layers * (lstm->units + 2));
  return *bytes = values * (type == FLOAT16 ? 2 : 4), OK;
}

int cudnnGetRNNWorkspaceSize(void* dnn, Lstm* lstm, int steps, Tensor** inputs, size_t* bytes) {
  size_t gates = 4ul * steps * inputs[0]->rows * lstm->units * lstm->directions * lstm->layers;
  return *bytes = gates * (inputs[0]->type == FLOAT16 ? 2 : 4), OK;
}

int cudnnGetRNNTrainingReserveSize(void* dnn, Lstm* lstm, int steps, Tensor** inputs, size_t* bytes) {
  return cudnnGetRNNWorkspaceSize(dnn, lstm, steps, inputs, bytes);
}
int cudnnDropoutGetStatesSize(void* dnn, size_t* bytes) { return *bytes = 1 << 20, OK; }
int cudnnDropoutGetReserveSpaceSize(Tensor* input, size_t* bytes) { return *bytes = 64, OK; }

int cudnnActivationForward(void) { return launched(); }
int cudnnActivationBackward(void) { return launched(); }
int cudnnDropoutForward(void) { return launched(); }
int cudnnDropoutBackward(void) { return launched(); }
int cudnnRNNForwardTraining(void) { return launched(); }
int cudnnRNNBackwardData(void) { return launched(); }
int cudnnRNNBackwardWeights(void) { return launched(); }
