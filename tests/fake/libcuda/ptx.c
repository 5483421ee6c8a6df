// Reads kernels, parameter layouts and variables from PTX. Bodies are skipped, and variables start as zeros.
#include <ctype.h>
#include <stdio.h>

#include "fake.h"

// Parameters are aligned by their address in the constant bank, where on sm_90 they start here.
enum { PARAM_BASE = 0x210 };

typedef struct {
  const char *text;
  size_t length;  // 0 at the end
} Token;

typedef struct {
  Token name;
  unsigned size, alignment;
} Declaration;

static bool in_word(char c) { return isalnum((unsigned char)c) || c == '_' || c == '$'; }

static bool is(Token token, const char *word) {
  return token.length == strlen(word) && !strncmp(token.text, word, token.length);
}

static Token next(Token *token) {
  const char *at = token->text + token->length;
  for (;;) {
    while (isspace((unsigned char)*at)) at++;
    if (!strncmp(at, "//", 2)) {
      at += strcspn(at, "\n");
    } else if (!strncmp(at, "/*", 2) && strstr(at, "*/")) {
      at = strstr(at, "*/") + 2;
    } else {
      break;
    }
  }
  size_t length = *at != 0;
  while ((*at == '.' || in_word(*at)) && in_word(at[length])) length++;
  return *token = (Token){at, length};
}

// Reads what follows .param or .global, such as `.align 8 .b8 name[16]`, and stops on the next token.
static Declaration read_declaration(Token *token) {
  unsigned size = 0, alignment = 0, bits;
  bool describes_pointee = false;
  while (*next(token).text == '.') {
    if (is(*token, ".ptr")) {
      describes_pointee = true;
    } else if (is(*token, ".align")) {
      unsigned value = atoi(next(token).text);
      if (!describes_pointee) alignment = value;
    } else if (sscanf(token->text, ".%*1[bsuf]%u", &bits) == 1) {
      size = bits / 8;
    }
  }
  Declaration declaration = {*token, size, alignment ? alignment : size};
  while (is(next(token), "[")) {
    declaration.size *= atoi(next(token).text);
    if (!is(*token, "]")) next(token);
  }
  return declaration;
}

static CUresult read_entry(Token *token, Module *module) {
  Token name = next(token);
  Function *function = module_add_function(module, name.text, name.length);
  if (!is(next(token), "(")) return CUDA_SUCCESS;
  unsigned address = PARAM_BASE;
  while (!is(*token, ")") && is(next(token), ".param")) {
    Declaration param = read_declaration(token);
    if (!param.size) return CUDA_ERROR_INVALID_PTX;
    address = (address + param.alignment - 1) / param.alignment * param.alignment;
    APPEND(function->params, function->param_count) = (Param){address - PARAM_BASE, param.size};
    address += param.size;
  }
  return is(*token, ")") ? CUDA_SUCCESS : CUDA_ERROR_INVALID_PTX;
}

static CUresult read_version(Token *token) {
  int major, minor;
  if (!is(next(token), ".version") || sscanf(next(token).text, "%d.%d", &major, &minor) != 2) {
    return CUDA_ERROR_INVALID_IMAGE;
  }
  // PTX 8.4 came with CUDA 12.4, and 9.0 with 13.0.
  bool too_new = (major + 4) * 1000 + minor * 10 > fake_settings.version;
  return too_new ? CUDA_ERROR_UNSUPPORTED_PTX_VERSION : CUDA_SUCCESS;
}

CUresult ptx_read(Module *module, const char *text) {
  Token token = {text, 0};
  TRY(read_version(&token));
  int depth = 0;
  while (next(&token).length) {
    if (depth == 0 && is(token, ".entry")) {
      TRY(read_entry(&token, module));
    } else if (depth == 0 && (is(token, ".global") || is(token, ".const"))) {
      Declaration variable = read_declaration(&token);
      void *memory;
      if (variable.size) {
        TRY(module_add_variable(module, variable.name.text, variable.name.length, variable.size, &memory));
      }
    }
    depth += is(token, "{") - is(token, "}");
  }
  return depth ? CUDA_ERROR_INVALID_PTX : CUDA_SUCCESS;
}
