// All that is assumed of AscendCL, in its own names. The tests turn this same text into C, and compile it
// against Huawei's headers.
declarations! {
    handles { aclrtContext, aclrtStream, aclrtEvent }

    opaque { aclDataBuffer, aclTensorDesc, aclmdlDataset, aclmdlDesc }

    enums {
        aclError {
            ACL_SUCCESS = 0,
            ACL_ERROR_REPEAT_INITIALIZE = 100002,
            ACL_ERROR_BAD_ALLOC = 200000,
            ACL_ERROR_RT_MEMORY_ALLOCATION = 207001,
            ACL_ERROR_GE_MEMORY_ALLOCATION = 245000,
            ACL_ERROR_RT_MODEL_EXECUTE = 507011,
            ACL_ERROR_RT_AICORE_TIMEOUT = 507014,
            ACL_ERROR_RT_AICORE_EXCEPTION = 507015,
            ACL_ERROR_RT_AICPU_EXCEPTION = 507018,
        }
        aclDataType {
            ACL_FLOAT = 0,
            ACL_FLOAT16 = 1,
            ACL_INT8 = 2,
            ACL_INT32 = 3,
            ACL_UINT8 = 4,
            ACL_INT64 = 9,
            ACL_BOOL = 12,
        }
        aclFormat { ACL_FORMAT_ND = 2, }
        aclrtDevAttr { ACL_DEV_ATTR_AICORE_CORE_NUM = 101, ACL_DEV_ATTR_TOTAL_GLOBAL_MEM_SIZE = 301, }
        aclrtMemAttr { ACL_DDR_MEM = 0, ACL_HBM_MEM = 1, }
        aclrtMemMallocPolicy { ACL_MEM_MALLOC_HUGE_FIRST = 0, }
        aclrtMemcpyKind {
            ACL_MEMCPY_HOST_TO_DEVICE = 1,
            ACL_MEMCPY_DEVICE_TO_HOST = 2,
            ACL_MEMCPY_DEVICE_TO_DEVICE = 3,
        }
        aclrtStreamStatus { ACL_STREAM_STATUS_NOT_READY = 1, }
    }

    structs {
        aclmdlIODims { name: [c_char; 128], dimCount: usize, dims: [i64; 128] }
    }

    functions {
        aclInit(*const c_char) -> aclError;
        aclGetRecentErrMsg() -> *const c_char;
        aclrtGetVersion(*mut i32, *mut i32, *mut i32) -> aclError;
        aclrtGetSocName() -> *const c_char;
        aclrtGetDeviceCount(*mut u32) -> aclError;
        aclrtSetDevice(i32) -> aclError;
        aclrtCreateContext(*mut aclrtContext, i32) -> aclError;
        aclrtSetCurrentContext(aclrtContext) -> aclError;
        aclrtDestroyContext(aclrtContext) -> aclError;

        aclrtCreateStream(*mut aclrtStream) -> aclError;
        aclrtSynchronizeStream(aclrtStream) -> aclError;
        aclrtStreamQuery(aclrtStream, *mut aclrtStreamStatus) -> aclError;
        aclrtStreamWaitEvent(aclrtStream, aclrtEvent) -> aclError;
        aclrtDestroyStream(aclrtStream) -> aclError;
        aclrtCreateEvent(*mut aclrtEvent) -> aclError;
        aclrtRecordEvent(aclrtEvent, aclrtStream) -> aclError;
        aclrtSynchronizeEvent(aclrtEvent) -> aclError;
        aclrtEventElapsedTime(*mut f32, aclrtEvent, aclrtEvent) -> aclError;
        aclrtDestroyEvent(aclrtEvent) -> aclError;

        aclrtGetMemInfo(aclrtMemAttr, *mut usize, *mut usize) -> aclError;
        aclrtMalloc(*mut *mut c_void, usize, aclrtMemMallocPolicy) -> aclError;
        aclrtFree(*mut c_void) -> aclError;
        aclrtMallocHost(*mut *mut c_void, usize) -> aclError;
        aclrtFreeHost(*mut c_void) -> aclError;
        aclrtMemcpy(*mut c_void, usize, *const c_void, usize, aclrtMemcpyKind) -> aclError;
        aclrtMemcpyAsync(*mut c_void, usize, *const c_void, usize, aclrtMemcpyKind, aclrtStream) -> aclError;
        aclrtMemsetAsync(*mut c_void, usize, i32, usize, aclrtStream) -> aclError;

        aclmdlQuerySize(*const c_char, *mut usize, *mut usize) -> aclError;
        aclmdlLoadFromFile(*const c_char, *mut u32) -> aclError;
        aclmdlExecuteAsync(u32, *const aclmdlDataset, *mut aclmdlDataset, aclrtStream) -> aclError;
        aclmdlUnload(u32) -> aclError;
        aclmdlCreateDesc() -> *mut aclmdlDesc;
        aclmdlGetDesc(*mut aclmdlDesc, u32) -> aclError;
        aclmdlDestroyDesc(*mut aclmdlDesc) -> aclError;
        aclmdlGetNumInputs(*mut aclmdlDesc) -> usize;
        aclmdlGetNumOutputs(*mut aclmdlDesc) -> usize;
        aclmdlGetInputSizeByIndex(*mut aclmdlDesc, usize) -> usize;
        aclmdlGetOutputSizeByIndex(*mut aclmdlDesc, usize) -> usize;
        aclmdlGetInputNameByIndex(*const aclmdlDesc, usize) -> *const c_char;
        aclmdlGetOutputNameByIndex(*const aclmdlDesc, usize) -> *const c_char;
        aclmdlGetInputDataType(*const aclmdlDesc, usize) -> aclDataType;
        aclmdlGetOutputDataType(*const aclmdlDesc, usize) -> aclDataType;
        aclmdlGetInputDims(*const aclmdlDesc, usize, *mut aclmdlIODims) -> aclError;
        aclmdlGetOutputDims(*const aclmdlDesc, usize, *mut aclmdlIODims) -> aclError;

        aclmdlCreateDataset() -> *mut aclmdlDataset;
        aclmdlAddDatasetBuffer(*mut aclmdlDataset, *mut aclDataBuffer) -> aclError;
        aclmdlSetDatasetTensorDesc(*mut aclmdlDataset, *mut aclTensorDesc, usize) -> aclError;
        aclmdlDestroyDataset(*const aclmdlDataset) -> aclError;
        aclCreateDataBuffer(*mut c_void, usize) -> *mut aclDataBuffer;
        aclDestroyDataBuffer(*const aclDataBuffer) -> aclError;
        aclCreateTensorDesc(aclDataType, i32, *const i64, aclFormat) -> *mut aclTensorDesc;
        aclDestroyTensorDesc(*const aclTensorDesc) -> ();
    }

    newer_functions {
        aclrtGetDeviceInfo(u32, aclrtDevAttr, *mut i64) -> aclError;
    }
}
