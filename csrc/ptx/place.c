#include "ptx/place.h"

#include <stdio.h>
#include <string.h>

enum { LONGEST = 120 };

typedef struct {
  char text[LONGEST + 16];
} line_name;

// A long path loses its start.
static line_name name_of(const ptx_module *module, const ptx_location *location) {
  const char *path = ptx_file_name(module, location->file);
  if (!path) path = "?";
  const char *unnamed = strrchr(path, '<');  // a compiler takes "<source>" for a file in its folder
  if (unnamed && unnamed > path && unnamed[-1] == '/') path = unnamed;
  size_t length = strlen(path), cut = length > LONGEST ? length - LONGEST : 0;
  line_name name;
  (void)snprintf(name.text, sizeof name.text, "%s%s:%u", cut ? "..." : "", path + cut, location->line);
  return name;
}

void ptx_describe_place(const ptx_module *module, const ptx_instruction *instruction, char *text,
                        size_t size) {
  enum { MOST_CALLERS = 3 };  // the outermost, which are the likeliest to be the user's
  const ptx_location *inner = instruction->location;
  if (!inner) {
    (void)snprintf(text, size, "PTX line %u", instruction->line);
    return;
  }
  size_t callers = 0, length = (size_t)snprintf(text, size, "%s", name_of(module, inner).text);
  for (const ptx_location *outer = inner; (outer = outer->inlined_at);) callers++;
  const char *separator = " (inlined at ";
  for (const ptx_location *outer = inner; (outer = outer->inlined_at) && length < size; callers--) {
    // The outermost must not be crowded out.
    if (callers > MOST_CALLERS || (callers > 1 && size - length < 2 * ((size_t)LONGEST + 32))) continue;
    length += (size_t)snprintf(text + length, size - length, "%s%s%s", separator, name_of(module, outer).text,
                               callers == 1 ? ")" : "");
    separator = ", at ";
  }
}
