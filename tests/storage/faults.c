// Preloaded into the broker to fail, hold or die in its reads, writes and syncs. See faults.rs.
//
// The file that FAULT_RULE names holds one line, "<read|write|sync|any> <part of a path> <calls to let by> <action>",
// or is absent. "any" leaves out reads. The action is an errno, KILL or HOLD.

#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { KILL = -1, HOLD = 0 };

static atomic_long matched_calls;

// Returns whether the call is to fail, with errno set.
static int fails(const char *call, int descriptor) {
    const char *rule_path = getenv("FAULT_RULE");
    FILE *rule = rule_path ? fopen(rule_path, "re") : NULL;
    if (!rule) return 0;
    char calls[8], part[64], link[32], path[4096] = {0};
    long let_by;
    int action;
    int fields = fscanf(rule, "%7s %63s %ld %d", calls, part, &let_by, &action);
    fclose(rule);
    if (fields != 4) abort();

    int is_any = strcmp(calls, "any") == 0 && strcmp(call, "read") != 0;
    if (!is_any && strcmp(calls, call) != 0) return 0;
    snprintf(link, sizeof link, "/proc/self/fd/%d", descriptor);
    if (readlink(link, path, sizeof path - 1) < 0 || !strstr(path, part) || matched_calls++ < let_by) return 0;

    dprintf(STDERR_FILENO, "injected fault: %s\n", call);
    if (action == KILL) raise(SIGKILL);
    while (action == HOLD && access(rule_path, F_OK) == 0) usleep(1000);
    errno = action;
    return action > 0;
}

#define REAL(function) ((__typeof__(&function))dlsym(RTLD_NEXT, #function))

ssize_t pread64(int descriptor, void *bytes, size_t len, off64_t offset) {
    return fails("read", descriptor) ? -1 : REAL(pread64)(descriptor, bytes, len, offset);
}

ssize_t pwrite64(int descriptor, const void *bytes, size_t len, off64_t offset) {
    return fails("write", descriptor) ? -1 : REAL(pwrite64)(descriptor, bytes, len, offset);
}

int fdatasync(int descriptor) { return fails("sync", descriptor) ? -1 : REAL(fdatasync)(descriptor); }

int fsync(int descriptor) { return fails("sync", descriptor) ? -1 : REAL(fsync)(descriptor); }
