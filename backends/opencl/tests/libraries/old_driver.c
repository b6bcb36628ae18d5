// A stand-in for an OpenCL 1.2 driver, which passes its calls on to the system's loader.
//
// As it is, it exports only OpenCL 1.2's functions.
// With NEW_LOADER it also exports 2.0's, which crash as they do when a loader finds none in the driver.
// With HIDDEN it exports only the two functions of a Pixel phone's library.

#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#define EXPORTED __attribute__((visibility("default")))
#ifdef HIDDEN
#define API static
#else
#define API EXPORTED
#endif

static void* real(const char* name) { return dlsym(dlopen("libOpenCL.so.1", RTLD_NOW), name); }

// Every argument and result in OpenCL fits a word, and spare arguments do no harm.
typedef uintptr_t word;
#define PARAMETERS word a, word b, word c, word d, word e, word f, word g, word h, word i, word j, word k, word l
#define PASS_ON(name) \
    API word name(PARAMETERS) { return ((word (*)(PARAMETERS))real(#name))(a, b, c, d, e, f, g, h, i, j, k, l); }

#define EACH_PASSED_ON(DO) \
    DO(clBuildProgram) DO(clCreateBuffer) DO(clCreateCommandQueue) DO(clCreateContext) DO(clCreateImage) \
    DO(clCreateKernel) DO(clCreateProgramWithBinary) DO(clCreateProgramWithSource) DO(clCreateSubBuffer) \
    DO(clCreateSubDevices) DO(clEnqueueCopyBuffer) DO(clEnqueueFillBuffer) DO(clEnqueueMapBuffer) \
    DO(clEnqueueMarkerWithWaitList) DO(clEnqueueNDRangeKernel) DO(clEnqueueReadBuffer) DO(clEnqueueReadImage) \
    DO(clEnqueueUnmapMemObject) DO(clEnqueueWriteBuffer) DO(clEnqueueWriteImage) DO(clFinish) DO(clFlush) \
    DO(clGetDeviceIDs) DO(clGetEventInfo) DO(clGetEventProfilingInfo) DO(clGetKernelInfo) DO(clGetPlatformIDs) \
    DO(clGetPlatformInfo) DO(clGetProgramBuildInfo) DO(clGetProgramInfo) DO(clGetSupportedImageFormats) \
    DO(clReleaseCommandQueue) DO(clReleaseContext) DO(clReleaseEvent) DO(clReleaseKernel) DO(clReleaseMemObject) \
    DO(clReleaseProgram) DO(clSetEventCallback) DO(clSetKernelArg) DO(clWaitForEvents)

EACH_PASSED_ON(PASS_ON)

enum { DEVICE_VERSION = 0x102F, LAST_QUERY_OF_1_2 = 0x1049, FIRST_QUERY_OF_EXTENSIONS = 0x106A };

API int32_t clGetDeviceInfo(void* device, uint32_t what, size_t room, void* place, size_t* size) {
    static const char version[] = "OpenCL 1.2 stand-in";
    if (what > LAST_QUERY_OF_1_2 && what < FIRST_QUERY_OF_EXTENSIONS) abort();
    if (what != DEVICE_VERSION) {
        return ((__typeof__(&clGetDeviceInfo))real("clGetDeviceInfo"))(device, what, room, place, size);
    }
    if (room >= sizeof version) memcpy(place, version, sizeof version);
    if (size) *size = sizeof version;
    return 0;
}

#ifdef NEW_LOADER
EXPORTED void clSVMAlloc(void) { abort(); }
EXPORTED void clSVMFree(void) { abort(); }
EXPORTED void clCreateCommandQueueWithProperties(void) { abort(); }
#endif

#ifdef HIDDEN
static int is_enabled;

EXPORTED void enableOpenCL(void) { is_enabled = 1; }

EXPORTED void* loadOpenCLPointer(const char* wanted) {
#define FIND(name) if (is_enabled && strcmp(wanted, #name) == 0) return (void*)name;
    EACH_PASSED_ON(FIND)
    FIND(clGetDeviceInfo)
    return NULL;
}
#endif
