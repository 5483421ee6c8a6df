// Counts the heap allocations of one loaded library, and fails a chosen one, by rewriting its table of
// imported functions. The rest of the process is not affected.
#include <dlfcn.h>
#include <errno.h>
#include <link.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

// The interpreter's, declared here so that one build serves every Python.
void *PyMem_Malloc(size_t), *PyMem_RawMalloc(size_t), *PyMem_Calloc(size_t, size_t);
void PyMem_Free(void *), PyMem_RawFree(void *);
void *_PyObject_New(void *), *_PyObject_GC_New(void *), *_PyObject_NewVar(void *, ssize_t),
    *PyErr_NoMemory(void);

atomic_long heap_attempts, heap_live;
atomic_long heap_failing_attempt = -1;

static bool fails(void) { return heap_attempts++ == heap_failing_attempt; }

static void *counted(void *block) {
  heap_live += block != NULL;
  return block;
}

#define ALLOCATOR(name, parameters, arguments) \
  static void *watched_##name parameters { return fails() ? NULL : counted(name arguments); }
ALLOCATOR(malloc, (size_t size), (size))
ALLOCATOR(calloc, (size_t count, size_t size), (count, size))
ALLOCATOR(aligned_alloc, (size_t alignment, size_t size), (alignment, size))
ALLOCATOR(strdup, (const char *text), (text))
ALLOCATOR(PyMem_Malloc, (size_t size), (size))
ALLOCATOR(PyMem_Calloc, (size_t count, size_t size), (count, size))
ALLOCATOR(PyMem_RawMalloc, (size_t size), (size))

// Objects are not counted as live, since their types' reference counts tell.
#define CONSTRUCTOR(name, parameters, arguments) \
  static void *watched_##name parameters { return fails() ? PyErr_NoMemory() : name arguments; }
CONSTRUCTOR(_PyObject_New, (void *type), (type))
CONSTRUCTOR(_PyObject_GC_New, (void *type), (type))
CONSTRUCTOR(_PyObject_NewVar, (void *type, ssize_t count), (type, count))

static void *watched_realloc(void *old, size_t size) {
  if (fails()) return NULL;
  heap_live += !old;
  return realloc(old, size);
}

static int watched_posix_memalign(void **block, size_t alignment, size_t size) {
  int error = fails() ? ENOMEM : posix_memalign(block, alignment, size);
  heap_live += !error;
  return error;
}

static int watched_asprintf(char **text, const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  int length = fails() ? -1 : vasprintf(text, format, arguments);
  va_end(arguments);
  heap_live += length >= 0;
  return length;
}

#define RELEASER(name)                      \
  static void watched_##name(void *block) { \
    heap_live -= block != NULL;             \
    name(block);                            \
  }
RELEASER(free)
RELEASER(PyMem_Free)
RELEASER(PyMem_RawFree)

#define WATCHED(name) \
  { #name, watched_##name }
static const struct {
  const char *name;
  void *function;
} replacements[] = {
    WATCHED(malloc),
    WATCHED(calloc),
    WATCHED(realloc),
    WATCHED(aligned_alloc),
    WATCHED(posix_memalign),
    WATCHED(strdup),
    WATCHED(free),
    WATCHED(PyMem_Malloc),
    WATCHED(PyMem_Calloc),
    WATCHED(PyMem_RawMalloc),
    WATCHED(PyMem_RawFree),
    WATCHED(asprintf),
    WATCHED(_PyObject_New),
    WATCHED(_PyObject_GC_New),
    WATCHED(_PyObject_NewVar),
    WATCHED(PyMem_Free),
};

static uintptr_t dynamic_entry(const struct link_map *library, long tag) {
  const Elf64_Dyn *entry = library->l_ld;
  while (entry->d_tag != tag && entry->d_tag != DT_NULL) entry++;
  return entry->d_tag == tag ? entry->d_un.d_val : 0;
}

static int rewrite(const struct link_map *library, long table_tag, long size_tag) {
  const Elf64_Rela *table = (const Elf64_Rela *)dynamic_entry(library, table_tag);
  const Elf64_Sym *symbols = (const Elf64_Sym *)dynamic_entry(library, DT_SYMTAB);
  const char *names = (const char *)dynamic_entry(library, DT_STRTAB);
  uintptr_t page = getpagesize();
  int rewritten = 0;
  for (size_t i = 0; i < dynamic_entry(library, size_tag) / sizeof *table; i++) {
    for (size_t j = 0; j < sizeof replacements / sizeof *replacements; j++) {
      if (strcmp(names + symbols[ELF64_R_SYM(table[i].r_info)].st_name, replacements[j].name) != 0) continue;
      uintptr_t slot = library->l_addr + table[i].r_offset;
      if (mprotect((void *)(slot & -page), page, PROT_READ | PROT_WRITE)) abort();
      *(void **)slot = replacements[j].function;
      rewritten++;
    }
  }
  return rewritten;
}

// Gives the number of imports that are now watched.
int heap_watch(const char *path) {
  struct link_map *library;
  if (dlinfo(dlopen(path, RTLD_NOW | RTLD_NOLOAD), RTLD_DI_LINKMAP, &library)) abort();
  return rewrite(library, DT_RELA, DT_RELASZ) + rewrite(library, DT_JMPREL, DT_PLTRELSZ);
}
