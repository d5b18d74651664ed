#pragma once

#include "apps/lessons/lesson.h"

// The answer to exercises/compression.cc.
namespace coppice::lesson {

inline Tensor power_step(const Tensor& gradient, PowerMemory& memory, const Average& average) {
  const Variable wanted = Variable(gradient) + memory.error;
  // Both products are linear in the gradient, so their means are those of the mean gradient.
  Variable p = matmul(wanted, memory.q);
  average(p.value());
  p = p / (sqrt(sum(p * p)) + 1e-30);
  memory.q = matmul(transpose(wanted, 0, 1), p).value();
  average(memory.q);
  const Variable sent = matmul(p, transpose(memory.q, 0, 1));
  memory.error = (wanted - sent).value();
  return sent.value();
}

}  // namespace coppice::lesson
