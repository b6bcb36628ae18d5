// Gives each recorded input in a folder to Intel's NPU compiler, which is published only as a Windows library.
//
//   host.exe LIBRARY FOLDER PCI_ID TILES
//
// For NAME.ir and NAME.flags it writes NAME.PCI_ID, which starts with "ok" if the compiler's query listed every
// layer and the compiler made a blob. It skips what has a result, so after a crash it can be started again.
#include <dirent.h>
#include <io.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <windows.h>

typedef struct { uint16_t major, minor; } Version;
typedef struct { Version api; uint32_t log_level; } CompilerDesc;
typedef struct { uint64_t size; uint32_t pci_id; uint16_t revision; uint32_t tiles; } DeviceDesc;
typedef struct { const char *input; uint64_t input_size; const char *flags; uint64_t flags_size; } Job;
typedef struct { void *(*allocate)(void *, uint64_t); void (*release)(void *, void *); } Allocator;

enum { LOG_ERRORS = 1, UNKNOWN_REVISION = 0xffff, XML_OFFSET = 16, PATIENCE_MS = 20 * 60 * 1000 };

static HMODULE library;

// Every function returns zero for success.
#define CALL(name, ...) ((uint32_t (*)())(void *)GetProcAddress(library, name))(__VA_ARGS__)

static void *allocate(void *self, uint64_t size) { return malloc(size); }
static void release(void *self, void *memory) { free(memory); }
static void CALLBACK give_up(void *unused, BOOLEAN fired) { TerminateProcess(GetCurrentProcess(), 3); }

static FILE *open_file(const char *stem, const char *extension, const char *mode) {
    char path[MAX_PATH];
    snprintf(path, sizeof path, "%s.%s", stem, extension);
    return fopen(path, mode);
}

static char *read_file(const char *stem, const char *extension, uint64_t *size) {
    FILE *file = open_file(stem, extension, "rb");
    *size = _filelengthi64(_fileno(file));
    char *bytes = calloc(*size + 1, 1);
    fread(bytes, 1, *size, file);
    fclose(file);
    return bytes;
}

// Names each layer that computes something and that the query leaves out. Returns whether there is none.
static int check_query(void *compiler, Job job, FILE *result) {
    void *query = NULL;
    uint64_t size = 0;
    if (CALL("vclQueryNetworkCreate", compiler, job, &query) || CALL("vclQueryNetwork", query, NULL, &size)) {
        fputs("the query failed\n", result);
        return 0;
    }
    char *supported = calloc(size + 1, 1);
    CALL("vclQueryNetwork", query, supported, &size);
    int complete = 1;
    const char *xml = job.input + XML_OFFSET, *end = strstr(xml, "</layers>");
    for (const char *layer = xml; (layer = strstr(layer + 1, "<layer ")) && layer < end;) {
        char start[128] = {0}, name[64], type[64];
        memcpy(start, layer, sizeof start - 1);
        sscanf(start, "<layer id=%*s name=\"%63[^\"]\" type=\"%63[^\"]", name, type);
        if (!strstr("Const Parameter Result", type) && !strstr(supported, name)) {
            fprintf(result, "the query leaves out %s, of type %s\n", name, type);
            complete = 0;
        }
    }
    free(supported);
    CALL("vclQueryNetworkDestroy", query);
    return complete;
}

static void compile(const char *stem, DeviceDesc device, FILE *result) {
    CompilerDesc desc = {.log_level = LOG_ERRORS};
    Version profiling;
    void *compiler = NULL, *log = NULL, *blob = NULL;
    if (CALL("vclGetVersion", &desc.api, &profiling) || CALL("vclCompilerCreate", &desc, &device, &compiler, &log)) {
        fputs("there is no compiler for the device\n", result);
        return;
    }
    Job job;
    job.input = read_file(stem, "ir", &job.input_size);
    job.flags = read_file(stem, "flags", &job.flags_size);
    Allocator allocator = {allocate, release};
    uint64_t size = 0;
    int is_listed = check_query(compiler, job, result);
    uint32_t status = CALL("vclAllocatedExecutableCreate2", compiler, job, &allocator, &blob, &size);
    if (status == 0 && is_listed) {
        fprintf(result, "ok %llu\n", (unsigned long long)size);
    } else if (status != 0) {
        CALL("vclLogHandleGetString", log, &size, NULL);
        char *text = calloc(size + 1, 1);
        CALL("vclLogHandleGetString", log, &size, text);
        fprintf(result, "error %#x\n%s\n", status, text);
        free(text);
    }
    free(blob);
    free((void *)job.input);
    free((void *)job.flags);
    CALL("vclCompilerDestroy", compiler);
}

int main(int count, char **arguments) {
    // A crash must end the process, and not wait in a dialogue.
    SetErrorMode(SEM_FAILCRITICALERRORS | SEM_NOGPFAULTERRORBOX);
    char path[MAX_PATH];
    if (count != 5 || !GetFullPathNameA(arguments[1], sizeof path, path, NULL)) return 2;
    library = LoadLibraryExA(path, NULL, LOAD_WITH_ALTERED_SEARCH_PATH);
    if (!library || !SetCurrentDirectoryA(arguments[2])) return 2;
    DeviceDesc device = {sizeof device, strtoul(arguments[3], NULL, 16), UNKNOWN_REVISION, atoi(arguments[4])};

    DIR *folder = opendir(".");
    for (struct dirent *entry; (entry = readdir(folder));) {
        char *stem = entry->d_name, *extension = strrchr(stem, '.');
        if (!extension || strcmp(extension, ".ir") != 0) continue;
        *extension = 0;
        FILE *result = open_file(stem, arguments[3], "rb");
        if (!result) {
            // If the compiler crashes or hangs, the result stays empty.
            result = open_file(stem, arguments[3], "wb");
            HANDLE timer;
            CreateTimerQueueTimer(&timer, NULL, give_up, NULL, PATIENCE_MS, 0, 0);
            compile(stem, device, result);
            DeleteTimerQueueTimer(NULL, timer, NULL);
        }
        fclose(result);
    }
    // The library's own clean-up is not what is being tested.
    TerminateProcess(GetCurrentProcess(), 0);
}
