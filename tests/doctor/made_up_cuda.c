/* Stands in for NVIDIA's driver and for each CUDA library. MADE_UP_* variables set its answers. */
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static int number(const char *name) { return atoi(getenv(name)); }

int cuInit(unsigned flags) {
  if (!strcmp(getenv("MADE_UP_INIT"), "hang")) pause();
  if (!strcmp(getenv("MADE_UP_INIT"), "crash")) _exit(70);
  return number("MADE_UP_INIT");
}
int cuGetErrorName(int status, const char **name) { *name = "CUDA_ERROR_MADE_UP"; return 0; }
int cuDriverGetVersion(int *version) { *version = number("MADE_UP_DRIVER"); return 0; }
int cuDeviceGetCount(int *count) { *count = number("MADE_UP_VISIBLE"); return 0; }
int cuDeviceGet(int *device, int index) { *device = index; return 0; }
int cuDeviceGetName(char *name, int room, int device) { strcpy(name, "NVIDIA A100"); return 0; }
int cuDeviceTotalMem_v2(size_t *bytes, int device) { *bytes = 40UL << 30; return 0; }
int cuDeviceGetAttribute(int *value, int attribute, int device) {
  int capability = number("MADE_UP_CAPABILITY");
  *value = attribute == 75 ? capability / 10 : attribute == 76 ? capability % 10 : -1;
  return 0;
}
int cudaRuntimeGetVersion(int *version) { *version = number("MADE_UP_CUDA"); return 0; }
size_t cudnnGetVersion(void) { return number("MADE_UP_CUDNN"); }
size_t cudnnGetCudartVersion(void) { return number("MADE_UP_CUDNN_CUDA"); }
int ncclGetVersion(int *version) { *version = number("MADE_UP_NCCL"); return 0; }
