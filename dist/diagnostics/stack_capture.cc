#include "dist/diagnostics/stack_capture.h"

#include <link.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>
#include <unwind.h>

#include <cstdlib>
#include <filesystem>

#include "base/text.h"

namespace coppice::dist {
namespace {

// A request travels as one int: a number, and in its low bits the reason.
constexpr int kReasonBits = 3;

uint32_t file_number(StackRecord& record, const char* name) {
  FixedText<sizeof StackRecord::File::path> path;
  path.set(name);
  // The loader gives the program itself no name.
  const bool is_program = path.view().empty();
  if (is_program && readlink("/proc/self/exe", path.letters, sizeof path - 1) < 0) {
    return StackRecord::kMaxFiles;
  }
  for (int64_t i = 0; i < record.file_count; ++i) {
    if (record.files[i].path.view() == path.view()) return i;
  }
  if (record.file_count == StackRecord::kMaxFiles) return StackRecord::kMaxFiles;
  struct stat status{};
  stat(is_program ? "/proc/self/exe" : name, &status);
  record.files[record.file_count] = {path, status.st_mtime};
  return record.file_count++;
}

// An address means nothing once the process has gone, but its place in a file does.
StackRecord::Frame locate(StackRecord& record, uintptr_t address) {
  struct Search {
    StackRecord& record;
    uintptr_t address;
    StackRecord::Frame frame{.file = StackRecord::kMaxFiles};
  } search{record, address};
  const auto visit = [](dl_phdr_info* file, size_t, void* data) {
    Search& wanted = *static_cast<Search*>(data);
    const uintptr_t offset = wanted.address - file->dlpi_addr;
    for (int i = 0; i < file->dlpi_phnum; ++i) {
      const auto& segment = file->dlpi_phdr[i];
      if (segment.p_type != PT_LOAD || offset - segment.p_vaddr >= segment.p_memsz) continue;
      wanted.frame = {file_number(wanted.record, file->dlpi_name), static_cast<uint32_t>(offset)};
      return 1;
    }
    return 0;
  };
  dl_iterate_phdr(visit, &search);
  return search.frame;
}

_Unwind_Reason_Code add_frame(_Unwind_Context* context, void* data) {
  StackRecord& record = *static_cast<StackRecord*>(data);
  StackRecord::Thread& thread = record.threads[record.thread_count - 1];
  int was_interrupted = 0;
  const uintptr_t address = _Unwind_GetIPInfo(context, &was_interrupted);
  if (thread.frame_count == 0 && was_interrupted == 0) return _URC_NO_REASON;  // The handler's own.
  if (address == 0 || thread.frame_count == StackRecord::kMaxFrames) return _URC_END_OF_STACK;
  // A caller's address is that of the instruction after the call, maybe on a later line.
  thread.frames[thread.frame_count] = locate(record, was_interrupted != 0 ? address : address - 1);
  ++thread.frame_count;
  return _URC_NO_REASON;
}

}  // namespace

void capture_stack(RankState& state, StackReason reason, int64_t request) {
  StackRecord& record = state.stacks;
  if (record.request != request) record.thread_count = 0;
  record.request = request;
  record.reason = reason;
  if (record.thread_count == 0) record.place = state.place;
  const bool is_main = gettid() == getpid();
  if (record.thread_count == StackRecord::kMaxThreads) {
    if (!is_main) return;
    --record.thread_count;
  }
  StackRecord::Thread& thread = record.threads[record.thread_count];
  thread.is_main = is_main ? 1 : 0;
  thread.frame_count = 0;
  prctl(PR_GET_NAME, thread.name.letters);
  ++record.thread_count;  // Before unwinding, which may crash on a ruined stack.
  _Unwind_Backtrace(add_frame, &record);
}

StackReason reason_for_request(const siginfo_t& info) {
  return static_cast<StackReason>(info.si_value.sival_int % (1 << kReasonBits));
}

void answer_stack_request(RankState& state, const siginfo_t& info) {
  if (info.si_code != SI_QUEUE) return;
  const int request = info.si_value.sival_int;
  const StackReason reason = reason_for_request(info);
  // Several ranks may ask. The first to find it stopped or stuck saw it where it matters.
  const bool is_repeat = state.stacks.request != request && reason <= state.stacks.reason;
  if (!is_repeat) capture_stack(state, reason, request);
}

int request_stacks(const ProcessId& process, StackReason reason) {
  siginfo_t info{};
  info.si_signo = stack_signal();
  info.si_code = SI_QUEUE;
  const auto number = static_cast<int>((wall_time() + 1000 * getpid()) % (1 << 24)) + 1;
  info.si_value.sival_int = (number << kReasonBits) + static_cast<int>(reason);
  int asked = 0;
  std::error_code error;
  for (std::filesystem::directory_iterator task(fmt::format("/proc/{}/task", process.pid), error),
       end;
       task != end; task.increment(error)) {
    const int thread = std::atoi(task->path().filename().c_str());
    if (thread == gettid()) continue;
    if (syscall(SYS_rt_tgsigqueueinfo, process.pid, thread, info.si_signo, &info) == 0) ++asked;
  }
  return asked;
}

}  // namespace coppice::dist
