// Lets the threads of a block take turns on the one stack of their worker.
//
// A thread that waits has its frames copied out, and copied back to the same addresses when it goes on. So
// a thread costs only the bytes that it uses, and there are no stacks to map, guard or leak. As on a GPU,
// one thread cannot point into another's local variables.
#pragma once

#include "basics.h"

namespace pylaunch::host {

// Frames that are not on the stack now. The assembly below reads the first three members.
struct Frames {
  char *address;
  size_t size;  // a multiple of 16
  void *copy;
  size_t capacity;
};

// Pushes the callee-saved registers, asks `choose` for frames, puts those in place and returns into them.
void switch_frames(void *context, const Frames *(*choose)(void *context, char *stack_pointer)) noexcept
    asm("pl_host_switch_frames") __attribute__((visibility("hidden")));
void call_entry() asm("pl_host_call_entry") __attribute__((visibility("hidden")));

#if defined(__x86_64__)

struct FirstFrame {
  void *padding, *r12_to_r15[4];
  void (*entry)();  // rbx
  void *rbp;
  void (*return_address)();
};

asm(R"(
  .pushsection .text.pl_host_switch_frames, "ax", @progbits
  .p2align 4
pl_host_switch_frames:
  push %rbp; push %rbx; push %r15; push %r14; push %r13; push %r12; push %rax
  mov %rsi, %rax
  mov %rsp, %rsi
  call *%rax
  mov (%rax), %rsp
  mov 8(%rax), %rcx
  mov 16(%rax), %rsi
  jmp 2f
1:movups (%rsi, %rcx), %xmm0
  movaps %xmm0, (%rsp, %rcx)
2:sub $16, %rcx
  jae 1b
  pop %rax; pop %r12; pop %r13; pop %r14; pop %r15; pop %rbx; pop %rbp
  ret
pl_host_call_entry:
  call *%rbx
  ud2
  .popsection
)");

#elif defined(__aarch64__)

struct FirstFrame {
  void (*entry)();  // x19
  void *x20_to_x29[10];
  void (*return_address)();
  double d8_to_d15[8];
};

asm(R"(
  .pushsection .text.pl_host_switch_frames, "ax", %progbits
  .p2align 4
pl_host_switch_frames:
  stp x19, x20, [sp, -160]!
  stp x21, x22, [sp, 16]
  stp x23, x24, [sp, 32]
  stp x25, x26, [sp, 48]
  stp x27, x28, [sp, 64]
  stp x29, x30, [sp, 80]
  stp d8, d9, [sp, 96]
  stp d10, d11, [sp, 112]
  stp d12, d13, [sp, 128]
  stp d14, d15, [sp, 144]
  mov x2, x1
  mov x1, sp
  blr x2
  ldp x1, x2, [x0]
  ldr x3, [x0, 16]
  mov sp, x1
  b 2f
1:ldr q0, [x3, x2]
  str q0, [x1, x2]
2:subs x2, x2, 16
  b.hs 1b
  ldp x21, x22, [sp, 16]
  ldp x23, x24, [sp, 32]
  ldp x25, x26, [sp, 48]
  ldp x27, x28, [sp, 64]
  ldp x29, x30, [sp, 80]
  ldp d8, d9, [sp, 96]
  ldp d10, d11, [sp, 112]
  ldp d12, d13, [sp, 128]
  ldp d14, d15, [sp, 144]
  ldp x19, x20, [sp], 160
  ret
pl_host_call_entry:
  blr x19
  brk 0
  .popsection
)");

#else
#error "the host device does not support processors other than x86-64 and AArch64"
#endif

// Frames that call `entry`, which must not return, just below `base`. They refer to `frame`.
inline Frames first_frames(char *base, FirstFrame &frame, void (*entry)()) {
  frame.entry = entry;
  frame.return_address = call_entry;
  return {base - sizeof frame, sizeof frame, &frame, 0};
}

// Copies the stack between `stack_pointer` and `base` out. False if there is no memory for it.
inline bool save_frames(Frames &frames, char *stack_pointer, char *base) {
  size_t size = base - stack_pointer;
  if (size > frames.capacity) {
    __builtin_free(frames.copy);
    frames.copy = __builtin_malloc(size);
    frames.capacity = size;
    if (!frames.copy) return false;
  }
  // Not memcpy, which a sanitizer in the process would intercept at every switch.
  using Chunk = char __attribute__((vector_size(16)));
  auto *from = (const volatile Chunk *)stack_pointer;
  auto *to = (Chunk *)frames.copy;
  for (size_t i = 0; i < size / sizeof(Chunk); i++) to[i] = from[i];
  frames.address = stack_pointer;
  frames.size = size;
  return true;
}

}  // namespace pylaunch::host
