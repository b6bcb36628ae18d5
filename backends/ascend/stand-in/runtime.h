// The stand-in library's objects. A call that breaks one of AscendCL's rules aborts the process.
#pragma once

#include <chrono>
#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <set>
#include <string>

#include "acl/acl.h"

void rule(bool holds, const char *what);

// Sets the text that aclGetRecentErrMsg gives.
aclError fail(aclError code, const std::string &message);

// The code with which TEST_ASCEND_FAIL=NAME#COUNT=CODE fails this call, or zero.
aclError injected(const std::string &name);

// Nothing on a stream happens until the host waits for it or asks after it.
// It goes on after a task fails, and only aclrtSynchronizeStream reports the failure, once.
struct Stream {
    std::deque<std::function<aclError()>> tasks;
    aclError error = ACL_SUCCESS;

    void step();
};

struct Event {
    Stream *pending_on = nullptr;
    int waiters = 0;
    std::chrono::steady_clock::time_point time;

    void finish() {
        while (pending_on) pending_on->step();
    }
};

struct Model;

struct Context {
    std::mutex lock;
    // By address. No such address is mapped, so the host can't touch one.
    std::map<uintptr_t, std::string> memory;
    std::map<uintptr_t, size_t> pinned;
    std::set<void *> streams, events;
    // Datasets, buffers and descriptions.
    std::set<const void *> objects;
    std::map<uint32_t, std::shared_ptr<Model>> models;

    char *device(const void *address, size_t bytes);
    Stream *stream(aclrtStream handle);
    Event *event(aclrtEvent handle);
};

Context &current();

// Starts a function that needs the calling thread's context.
#define ENTER                       \
    Context &context = current(); \
    std::lock_guard<std::mutex> guard(context.lock)

// The same, for one that a test can make fail.
#define ENTER_OR_FAIL \
    ENTER;            \
    if (aclError code = injected(__func__)) return code
