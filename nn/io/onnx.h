#pragma once

#include <map>
#include <string>

#include "nn/module.h"

namespace coppice::nn {

struct OnnxOptions {
  std::string input = "input";
  std::string output = "output";
  std::map<std::string, std::string> metadata = {};  // In UTF-8.
};

// The bytes of an ONNX file (opset 17) that computes model(x) in evaluation mode, for a batch of
// any size. A batch norm that follows a convolution or a linear layer is folded into it.
//
// `batch` holds five samples or more, which differ. The model is traced on two parts of it, and so
// shows which sizes follow the batch. Throws an InputError that names the op and its layer, if ONNX
// lacks it, or if it depends on the batch in a way that the tracer cannot see.
std::string to_onnx(Module& model, const Tensor& batch, const OnnxOptions& options = {});

}  // namespace coppice::nn
