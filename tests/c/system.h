// Loading the library by hand, so that it can be closed, and buffers that end at an unmapped page.
#define _GNU_SOURCE
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#define REQUIRE(condition) \
    ((condition) ? (void)0 : (fprintf(stderr, "line %d: %s\n", __LINE__, #condition), _exit(1)))

static void *library;

#ifdef _WIN32
#include <windows.h>

static inline void open_library(void) { REQUIRE(library = LoadLibraryA("lipv.dll")); }
static inline void *find(const char *name) { return (void *)GetProcAddress(library, name); }
static inline size_t whole_pages(size_t bytes) { return (bytes / 4096 + 1) * 4096; }

static inline void *guarded(size_t bytes) {
    size_t usable = whole_pages(bytes);
    char *pages = VirtualAlloc(NULL, usable + 4096, MEM_RESERVE, PAGE_NOACCESS);
    REQUIRE(pages && VirtualAlloc(pages, usable, MEM_COMMIT, PAGE_READWRITE));
    return pages + usable - bytes;
}

static inline void release(void *buffer, size_t bytes) {
    VirtualFree((char *)buffer + bytes - whole_pages(bytes), 0, MEM_RELEASE);
}
#else
#include <dlfcn.h>
#include <sys/mman.h>

static inline void open_library(void) { REQUIRE(library = dlopen("liblipv.so", RTLD_NOW)); }
static inline void *find(const char *name) { return dlsym(library, name); }
static inline size_t whole_pages(size_t bytes) { return (bytes / getpagesize() + 1) * getpagesize(); }

static inline void *guarded(size_t bytes) {
    size_t usable = whole_pages(bytes);
    char *pages = mmap(NULL, usable + getpagesize(), PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    REQUIRE(pages != MAP_FAILED && mprotect(pages, usable, PROT_READ | PROT_WRITE) == 0);
    return pages + usable - bytes;
}

static inline void release(void *buffer, size_t bytes) {
    munmap((char *)buffer + bytes - whole_pages(bytes), whole_pages(bytes) + getpagesize());
}
#endif
