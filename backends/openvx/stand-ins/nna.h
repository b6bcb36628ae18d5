/* The NNA's plain-C functions that the back end calls, as the stand-in defines them. */
#pragma once

#include <VX/vx.h>

#ifdef __cplusplus
extern "C" {
#endif

vx_size vxAllocateDeviceMemory(vx_context context, vx_size size);
vx_status vxFreeDeviceMemory(vx_context context, vx_size handle);
vx_size vxGetDeviceMemoryVirtualAddress(vx_size handle);
vx_size vxCreateHandleFromDeviceMemory(vx_context context, vx_size offset, vx_size length, vx_size handle);
vx_status vxReleaseDeviceMemoryHandle(vx_context context, vx_size handle);
vx_status vxFlushDeviceMemoryCache(vx_context context, vx_size handle);
vx_status vxInvalidateDeviceMemoryCache(vx_context context, vx_size handle);

vx_int32 vxGetGraphInOutMemorySize(vx_graph graph);
vx_status vxConfigInOutSharedMemory(vx_context context, vx_size handle);
vx_status vxLockInOutSharedMemory(vx_graph graph);
vx_status vxUnLockInOutSharedMemory(vx_graph graph);

vx_status vxQueueCommand(vx_context context, vx_graph graph);
vx_status vxExecuteCommand(vx_context context);
vx_status vxFinish(vx_context context);
vx_status vxProfileGraph(vx_graph graph);

vx_int32 vxGetDeviceVersion(vx_context context);
vx_status vxGetDeviceFreq(vx_context context, const vx_char *unit, int *mhz);
vx_status vxSetDeviceFreq(vx_context context, const vx_char *unit, int mhz);
vx_status vxGetDeviceTimeOut(vx_context context, const vx_char *unit, int *ms);
vx_status vxSetDeviceTimeOut(vx_context context, const vx_char *unit, int ms);

#ifdef __cplusplus
}
#endif
