#include "tests/cuda_stand_in/fiber.h"

#include <sys/mman.h>

#include <new>

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/common_interface_defs.h>
#endif

#ifndef __x86_64__
#error "The CUDA stand-in switches stacks on x86-64 only."
#endif

// Pushes the callee-saved registers, stores the stack pointer in *from, and undoes the same on the
// stack `to`. A new fiber receives `argument` as its first parameter. Leaving by a jump keeps the
// processor from predicting a return to the stack that was just left.
extern "C" void CoppiceSwitchStack(void** from, void* to, void* argument);
asm(R"(
  .pushsection .text
  .globl CoppiceSwitchStack
  .hidden CoppiceSwitchStack
  .type CoppiceSwitchStack, @function
CoppiceSwitchStack:
  push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15
  mov %rsp, (%rdi)
  mov %rsi, %rsp
  pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp
  mov %rdx, %rdi
  pop %rax
  jmp *%rax
  .size CoppiceSwitchStack, . - CoppiceSwitchStack
  .popsection
)");

namespace coppice::stand_in {
namespace {

constexpr size_t kStackBytes = 256 << 10;
constexpr size_t kGuardBytes = 4096;
constexpr int kSavedRegisters = 6;

#ifdef __SANITIZE_ADDRESS__
constexpr auto BeginSwitch = __sanitizer_start_switch_fiber;
constexpr auto EndSwitch = __sanitizer_finish_switch_fiber;
#else
void BeginSwitch(void**, const void*, size_t) {}
void EndSwitch(void*, const void**, size_t*) {}
#endif

}  // namespace

Fiber::Fiber(void (*body)(void*), void* argument, size_t number)
    : body_(body), argument_(argument) {
  void* stack = mmap(nullptr, kStackBytes, PROT_READ | PROT_WRITE,
                     MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (stack == MAP_FAILED) throw std::bad_alloc();
  mprotect(stack, kGuardBytes, PROT_NONE);
  stack_ = static_cast<char*>(stack);
  // Staggered, so that the tops of a block's stacks do not compete for the same cache sets.
  auto** top = reinterpret_cast<void**>(stack_ + kStackBytes - number % 64 * 320);
  top[-2] = reinterpret_cast<void*>(&Start);  // Above it, a null return address.
  own_top_ = static_cast<void*>(top - 2 - kSavedRegisters);
}

Fiber::~Fiber() { munmap(stack_, kStackBytes); }

void Fiber::Start(Fiber* fiber) {
  EndSwitch(nullptr, &fiber->caller_stack_, &fiber->caller_stack_bytes_);
  fiber->body_(fiber->argument_);
}

void Fiber::Resume() {
  void* fake_stack = nullptr;
  BeginSwitch(&fake_stack, stack_, kStackBytes);
  CoppiceSwitchStack(&caller_top_, own_top_, this);
  EndSwitch(fake_stack, nullptr, nullptr);
}

void Fiber::Yield() {
  void* fake_stack = nullptr;
  BeginSwitch(&fake_stack, caller_stack_, caller_stack_bytes_);
  CoppiceSwitchStack(&own_top_, caller_top_, nullptr);
  EndSwitch(fake_stack, &caller_stack_, &caller_stack_bytes_);
}

}  // namespace coppice::stand_in
