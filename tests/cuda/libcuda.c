// Stands in for NVIDIA's runtime, driver, cuBLAS, cuDNN and cuFFT, and claims to be one H100.
//
// Each function names only the leading arguments that it reads, as C lets a caller pass more.
// library.py appends one that does nothing for every other function that torch imports.

#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "driver_types.h"

typedef void *Handle;
typedef struct { unsigned x, y, z; } Dim;

#define SUCCESS 0
#define GIVES(name, type, value) int name(type *out) { *out = value; return SUCCESS; }
#define COUNTS(name, counter) int name() { counter++; return SUCCESS; }

// ---- What Python reads and sets

long launches, products, convolutions, transforms, copies, replays, waits, plans, captures;
int has_values = 1;
static __thread int leaves_device_memory;

void leave_device_memory(int on) { leaves_device_memory = on; }

// ---- Handles and errors

static Handle new_handle(void) {
  static long last = 4096;
  return (Handle)__sync_add_and_fetch(&last, 64);
}

static __thread int last_error;

int cudaPeekAtLastError() { return last_error; }

int cudaGetLastError() {
  int error = last_error;
  last_error = SUCCESS;
  return error;
}

const char *cudaGetErrorName() { return "mockError"; }

const char *cudaGetErrorString(int error) {
  switch (error) {
    case cudaErrorInvalidConfiguration: return "invalid configuration argument";
    case cudaErrorStreamCaptureUnsupported: return "operation not permitted when stream is capturing";
    default: return "mock error";
  }
}

int cuGetErrorString(int error, const char **text) {
  *text = "mock driver error";
  return SUCCESS;
}

// ---- Memory

static struct { char *start; size_t size; int type; } blocks[1 << 16];
static int block_count;

// Pages that nothing touches take no memory. Each block has one to spare, so that an empty one has an address.
static int allocate(void **out, size_t size, int type) {
  size += 4096;
  *out = mmap(0, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (*out == MAP_FAILED) return cudaErrorMemoryAllocation;
  int index = __sync_fetch_and_add(&block_count, 1);
  blocks[index].size = size;
  blocks[index].type = type;
  blocks[index].start = *out;
  return SUCCESS;
}

static int memory_type(const char *address) {
  for (int index = block_count - 1; index >= 0; index--) {
    char *start = blocks[index].start;
    if (start && start <= address && address < start + blocks[index].size) return blocks[index].type;
  }
  return cudaMemoryTypeUnregistered;
}

int cudaMalloc(void **out, size_t size) { return allocate(out, size, cudaMemoryTypeDevice); }
int cudaHostAlloc(void **out, size_t size) { return allocate(out, size, cudaMemoryTypeHost); }

int cudaFree(void *start) {
  for (int index = 0; start && index < block_count; index++) {
    if (blocks[index].start == start) {
      blocks[index].start = 0;
      munmap(start, blocks[index].size);
    }
  }
  return SUCCESS;
}

int cudaFreeHost(void *start) { return cudaFree(start); }

int cudaMemcpyAsync(void *to, void *from, size_t size, int kind) {
  copies++;
  if (!has_values) {
    // The host must read something, but large buffers are left alone.
    if (kind == cudaMemcpyDeviceToHost && size <= 1 << 16) memset(to, 0, size);
  } else if (kind != cudaMemcpyDeviceToDevice || !leaves_device_memory) {
    memmove(to, from, size);
  }
  return SUCCESS;
}

int cudaMemcpy(void *to, void *from, size_t size, int kind) {
  waits++;
  return cudaMemcpyAsync(to, from, size, kind);
}

int cudaMemsetAsync(void *start, int value, size_t size) {
  copies++;
  if (has_values && !leaves_device_memory) memset(start, value, size);
  return SUCCESS;
}

int cudaPointerGetAttributes(struct cudaPointerAttributes *out, void *address) {
  memset(out, 0, sizeof *out);
  out->type = memory_type(address);
  out->devicePointer = out->hostPointer = address;
  return SUCCESS;
}

int cuPointerGetAttribute(void **out, int attribute, void *address) {
  *out = address;
  return memory_type(address) == cudaMemoryTypeUnregistered ? cudaErrorInvalidValue : SUCCESS;
}

int cudaMemGetInfo(size_t *free, size_t *total) {
  *free = 79L << 30;
  *total = 80L << 30;
  return SUCCESS;
}

// ---- Graphs, streams and events

static int is_capturing;
static Handle captured_stream;

int cudaStreamBeginCapture(Handle stream) {
  is_capturing = 1;
  captured_stream = stream;
  captures++;
  return SUCCESS;
}

int cudaStreamEndCapture(Handle stream, Handle *graph) {
  is_capturing = 0;
  *graph = new_handle();
  return SUCCESS;
}

int cudaStreamIsCapturing(Handle stream, int *status) {
  *status = is_capturing;
  return SUCCESS;
}

int cudaStreamGetCaptureInfo(Handle stream, int *status, long *id, Handle *graph) {
  *status = is_capturing;
  if (id) *id = captures;
  if (graph) *graph = (Handle)64;
  return SUCCESS;
}

int cudaGraphGetNodes(Handle graph, Handle nodes, size_t *count) {
  *count = 1;
  return SUCCESS;
}

GIVES(cudaGraphInstantiateWithFlags, Handle, new_handle())
COUNTS(cudaGraphLaunch, replays)

// As on a GPU, nothing can wait for work that is only being captured.
int cudaStreamSynchronize(Handle stream) {
  waits++;
  return is_capturing && stream == captured_stream ? (last_error = cudaErrorStreamCaptureUnsupported) : SUCCESS;
}

int cudaDeviceSynchronize() { return cudaStreamSynchronize(captured_stream); }
COUNTS(cudaEventSynchronize, waits)
GIVES(cudaEventElapsedTime, float, 1)

int cudaDeviceGetStreamPriorityRange(int *least, int *greatest) {
  *least = 0;
  *greatest = -5;
  return SUCCESS;
}

// ---- Kernel launches

static int launch(Dim grid, Dim block) {
  launches++;
  int is_empty = !grid.x || !grid.y || !grid.z || !block.x;
  int is_too_large = grid.x >> 31 || grid.y > 65535 || grid.z > 65535 || block.x * block.y * block.z > 1024;
  return is_empty || is_too_large ? (last_error = cudaErrorInvalidConfiguration) : SUCCESS;
}

int cudaLaunchKernel(Handle kernel, Dim grid, Dim block) { return launch(grid, block); }
int __cudaLaunchKernel(Handle kernel, Dim grid, Dim block) { return launch(grid, block); }
int cudaLaunchKernelExC(Dim *config) { return launch(config[0], config[1]); }
int cuLaunchKernelEx(Dim *config) { return launch(config[0], config[1]); }

int cuLaunchKernel(Handle kernel, unsigned gx, unsigned gy, unsigned gz, unsigned bx, unsigned by, unsigned bz) {
  return launch((Dim){gx, gy, gz}, (Dim){bx, by, bz});
}

static __thread Dim pushed_grid, pushed_block;

int __cudaPushCallConfiguration(Dim grid, Dim block) {
  pushed_grid = grid;
  pushed_block = block;
  return SUCCESS;
}

int __cudaPopCallConfiguration(Dim *grid, Dim *block, size_t *shared_bytes, Handle *stream) {
  *grid = pushed_grid;
  *block = pushed_block;
  *shared_bytes = 0;
  *stream = 0;
  return SUCCESS;
}

int __cudaGetKernel(Handle *kernel, Handle function) {
  *kernel = function;
  return SUCCESS;
}

Handle __cudaRegisterFatBinary() { return calloc(1, 64); }

GIVES(cuModuleLoad, Handle, new_handle())
GIVES(cuModuleLoadData, Handle, new_handle())
GIVES(cuModuleLoadDataEx, Handle, new_handle())
GIVES(cuModuleGetFunction, Handle, new_handle())
GIVES(cudaGetSymbolAddress, Handle, new_handle())
GIVES(cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags, int, 4)
GIVES(cuOccupancyMaxActiveBlocksPerMultiprocessor, int, 4)

// ---- The device

enum { THREADS = 1024, PROCESSORS = 132, REGISTERS = 65536, SHARED_BYTES = 49152, MOST_SHARED_BYTES = 232448 };

int cudaDeviceGetAttribute(int *out, int attribute) {
  switch (attribute) {
    case cudaDevAttrMaxThreadsPerBlock:
    case cudaDevAttrMaxBlockDimX:
    case cudaDevAttrMaxBlockDimY: *out = THREADS; break;
    case cudaDevAttrMaxBlockDimZ: *out = 64; break;
    case cudaDevAttrMaxGridDimX: *out = 2147483647; break;
    case cudaDevAttrMaxGridDimY:
    case cudaDevAttrMaxGridDimZ: *out = 65535; break;
    case cudaDevAttrWarpSize:
    case cudaDevAttrMaxBlocksPerMultiprocessor: *out = 32; break;
    case cudaDevAttrMaxRegistersPerBlock:
    case cudaDevAttrMaxRegistersPerMultiprocessor: *out = REGISTERS; break;
    case cudaDevAttrMaxSharedMemoryPerBlock: *out = SHARED_BYTES; break;
    case cudaDevAttrMaxSharedMemoryPerBlockOptin: *out = MOST_SHARED_BYTES; break;
    case cudaDevAttrMaxSharedMemoryPerMultiprocessor: *out = MOST_SHARED_BYTES + 1024; break;
    case cudaDevAttrMultiProcessorCount: *out = PROCESSORS; break;
    case cudaDevAttrMaxThreadsPerMultiProcessor: *out = 2 * THREADS; break;
    case cudaDevAttrClockRate: *out = 1980000; break;
    case cudaDevAttrMemoryClockRate: *out = 2619000; break;
    case cudaDevAttrGlobalMemoryBusWidth: *out = 5120; break;
    case cudaDevAttrL2CacheSize: *out = 50 << 20; break;
    case cudaDevAttrComputeCapabilityMajor: *out = 9; break;
    default: *out = 0;
  }
  return SUCCESS;
}

// The driver numbers its attributes as the runtime does.
int cuDeviceGetAttribute(int *out, int attribute) { return cudaDeviceGetAttribute(out, attribute); }

int cudaGetDeviceProperties(struct cudaDeviceProp *out) {
  *out = (struct cudaDeviceProp){
      .name = "NVIDIA H100 80GB HBM3 (mock)",
      .major = 9,
      .totalGlobalMem = 80L << 30,
      .memoryBusWidth = 5120,
      .l2CacheSize = 50 << 20,
      .multiProcessorCount = PROCESSORS,
      .warpSize = 32,
      .maxThreadsPerBlock = THREADS,
      .maxThreadsDim = {THREADS, THREADS, 64},
      .maxThreadsPerMultiProcessor = 2 * THREADS,
      .maxBlocksPerMultiProcessor = 32,
      .maxGridSize = {2147483647, 65535, 65535},
      .regsPerBlock = REGISTERS,
      .regsPerMultiprocessor = REGISTERS,
      .sharedMemPerBlock = SHARED_BYTES,
      .sharedMemPerBlockOptin = MOST_SHARED_BYTES,
      .sharedMemPerMultiprocessor = MOST_SHARED_BYTES + 1024,
  };
  // Ranks refuse to share a GPU, so each sees another.
  out->uuid.bytes[0] = getenv("RANK") ? atoi(getenv("RANK")) : 0;
  return SUCCESS;
}

int cudaFuncGetAttributes(struct cudaFuncAttributes *out) {
  *out = (struct cudaFuncAttributes){
      .ptxVersion = 90,
      .binaryVersion = 90,
      .maxThreadsPerBlock = THREADS,
      .numRegs = 32,
      .maxDynamicSharedSizeBytes = MOST_SHARED_BYTES,
  };
  return SUCCESS;
}

int cuFuncGetAttribute(int *out, int attribute) {
  enum { MAX_THREADS_PER_BLOCK = 0, NUM_REGS = 4 };
  *out = 0;
  if (attribute == MAX_THREADS_PER_BLOCK) *out = THREADS;
  if (attribute == NUM_REGS) *out = 32;
  return SUCCESS;
}

GIVES(cudaGetDeviceCount, int, 1)
GIVES(cuDeviceGetCount, int, 1)
GIVES(cudaGetDevice, int, 0)
GIVES(cuDeviceGet, int, 0)
GIVES(cuCtxGetDevice, int, 0)
GIVES(cudaDriverGetVersion, int, 13000)
GIVES(cudaRuntimeGetVersion, int, 13000)
GIVES(cuDriverGetVersion, int, 13000)
GIVES(cuCtxGetCurrent, Handle, (Handle)64)
GIVES(cuDevicePrimaryCtxRetain, Handle, new_handle())

int cuDevicePrimaryCtxGetState(int device, unsigned *flags, int *is_active) {
  *flags = 0;
  *is_active = 1;
  return SUCCESS;
}

// ---- Looking functions up by name

int cuGetExportTable() { return cudaErrorNotSupported; }

int cuGetProcAddress_v2(const char *name, void **function, int version, long flags, int *is_missing) {
  *function = dlsym(RTLD_DEFAULT, name);
  if (is_missing) *is_missing = !*function;
  return SUCCESS;
}

int cudaGetDriverEntryPointByVersion(const char *name, void **function, unsigned version, long flags, int *is_missing) {
  return cuGetProcAddress_v2(name, function, version, flags, is_missing);
}

// ---- cuBLAS, cuFFT and cuDNN

int cublasLtMatmulAlgoGetHeuristic(Handle library, Handle operation, Handle a, Handle b, Handle c, Handle d,
                                   Handle preference, int wanted, void *results, int *found) {
  *found = 1;
  return SUCCESS;
}

GIVES(cufftCreate, int, 1)
COUNTS(cufftXtExec, transforms)

int cufftXtMakePlanMany(int plan, int rank, long *sizes, long *in_embed, long in_stride, long in_distance, int in_type,
                        long *out_embed, long out_stride, long out_distance, int out_type, long batch,
                        size_t *work_bytes) {
  plans++;
  *work_bytes = 0;
  return SUCCESS;
}

COUNTS(cudnnBackendExecute, convolutions)

int cudnnBackendCreateDescriptor(int type, Handle *descriptor) {
  enum { EXECUTION_PLAN = 5 };
  *descriptor = new_handle();
  if (type == EXECUTION_PLAN) plans++;
  return SUCCESS;
}

// The heuristics find one engine, every integer is zero, and every other list is empty.
int cudnnBackendGetAttribute(Handle descriptor, int name, int type, long wanted, long *found, void *out) {
  enum { HEURISTIC_RESULTS = 202, INT64 = 3 };
  if (found) *found = name == HEURISTIC_RESULTS || type == INT64;
  if (type == INT64 && out && wanted) *(long *)out = 0;
  return SUCCESS;
}
