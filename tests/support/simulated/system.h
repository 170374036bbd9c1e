/* What the simulated driver needs from Linux or Windows, under one name. */
#define _GNU_SOURCE
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#ifdef _WIN32
#define ON_WINDOWS 1
#define WIN32_LEAN_AND_MEAN
#include <windows.h>
#include <winternl.h>

/* The C library's getenv has only what was set when that was loaded. A test can spare the copies. */
static const char *variable(const char *name) {
    char value[4096];
    return GetEnvironmentVariableA(name, value, sizeof value) ? strdup(value) : NULL;
}

/* Windows takes a driver only from System32, so outside a simulation this one refuses to load. */
BOOL WINAPI DllMain(HINSTANCE self, DWORD reason, void *reserved) { return variable("SIM_LOG") != NULL; }

/* One writer at a time: Wine finds the end and then writes there, so two could take the same place. */
static void append(const char *path, const char *line) {
    DWORD written;
    HANDLE file;
    while ((file = CreateFileA(path, FILE_APPEND_DATA, FILE_SHARE_READ, NULL, OPEN_ALWAYS, 0, NULL)) == INVALID_HANDLE_VALUE
           && GetLastError() == ERROR_SHARING_VIOLATION)
        Sleep(1);
    WriteFile(file, line, strlen(line), &written, NULL);
    CloseHandle(file);
}

static unsigned long long host_bytes(void) {
    MEMORYSTATUSEX memory = {sizeof memory};
    GlobalMemoryStatusEx(&memory);
    return memory.ullTotalPhys;
}

static double seconds(void) {
    LARGE_INTEGER now, rate;
    QueryPerformanceCounter(&now), QueryPerformanceFrequency(&rate);
    return (double)now.QuadPart / rate.QuadPart;
}

static int getppid(void) {
    PROCESS_BASIC_INFORMATION self;
    NtQueryInformationProcess(GetCurrentProcess(), ProcessBasicInformation, &self, sizeof self, NULL);
    return (int)self.InheritedFromUniqueProcessId;
}

static char *strsep(char **rest, const char *marks) {
    char *first = *rest;
    if (first && (*rest = strpbrk(first, marks))) *(*rest)++ = 0;
    return first;
}

static long thread_id(void) { return GetCurrentThreadId(); }
static void *cuda_function(const char *name) { return GetProcAddress(GetModuleHandleA("nvcuda.dll"), name); }
static void ignore_alarms(void) {}
#else
#define ON_WINDOWS 0
#include <dlfcn.h>
#include <sys/syscall.h>
#include <time.h>

static const char *variable(const char *name) { return getenv(name); }

static void append(const char *path, const char *line) {
    FILE *file = fopen(path, "a");
    if (file) fputs(line, file), fclose(file);
}

static unsigned long long host_bytes(void) { return (unsigned long long)sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE); }

static double seconds(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + time.tv_nsec / 1e9;
}

static long thread_id(void) { return syscall(SYS_gettid); }
static void *cuda_function(const char *name) { return dlsym(dlopen("libcuda.so.1", RTLD_NOW), name); }
static void ignore_alarms(void) { signal(SIGALRM, SIG_IGN); }
#endif

static void crash(void) { *(volatile int *)8 = 0; }

/* A shell's pattern, with * and [!x]. */
static int matches(const char *pattern, const char *text) {
    if (*pattern == '*') return matches(pattern + 1, text) || (*text && matches(pattern, text + 1));
    if (!strncmp(pattern, "[!", 2)) return *text && *text != pattern[2] && matches(pattern + 4, text + 1);
    return *pattern == *text && (!*text || matches(pattern + 1, text + 1));
}
