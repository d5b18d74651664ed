// Holds the stand-in against the real cuDNN, on the questions that it answers without a device.

#include <cudnn.h>
#include <dlfcn.h>

#include <array>

#include "tests/cuda_stand_in/self_test/fixture.h"

namespace coppice::stand_in {
namespace {

struct Question {
  std::array<int, 4> x = {2, 4, 8, 9}, w = {6, 4, 3, 2};
  int padding = 0, stride = 1, dilation = 1, groups = 1;
  cudnnDataType_t type = CUDNN_DATA_FLOAT, compute_type = CUDNN_DATA_FLOAT;
  cudnnTensorFormat_t format = CUDNN_TENSOR_NHWC;
};

// Each call's status, then the output's shape if there is one. A null `library` is the stand-in.
std::vector<int> Ask(void* library, const Question& q) {
#define CALL(name, ...)                                                                   \
  answers.push_back((library ? reinterpret_cast<decltype(&(name))>(dlsym(library, #name)) \
                             : (name))(__VA_ARGS__))
  std::vector<int> answers;
  cudnnTensorDescriptor_t x = nullptr;
  cudnnFilterDescriptor_t w = nullptr;
  cudnnConvolutionDescriptor_t geometry = nullptr;
  CALL(cudnnCreateTensorDescriptor, &x);
  CALL(cudnnCreateFilterDescriptor, &w);
  CALL(cudnnCreateConvolutionDescriptor, &geometry);
  CALL(cudnnSetTensor4dDescriptor, x, q.format, q.type, q.x[0], q.x[1], q.x[2], q.x[3]);
  CALL(cudnnSetFilter4dDescriptor, w, q.type, q.format, q.w[0], q.w[1], q.w[2], q.w[3]);
  CALL(cudnnSetConvolutionGroupCount, geometry, q.groups);
  CALL(cudnnSetConvolution2dDescriptor, geometry, q.padding, 1, q.stride, 2, q.dilation, 1,
       CUDNN_CROSS_CORRELATION, q.compute_type);
  // With a convolution descriptor that is not set, the real library divides by zero.
  if (answers.back() == CUDNN_STATUS_SUCCESS) {
    std::array<int, 4> y = {};
    CALL(cudnnGetConvolution2dForwardOutputDim, geometry, x, w, &y[0], &y[1], &y[2], &y[3]);
    if (answers.back() == CUDNN_STATUS_SUCCESS) answers.insert(answers.end(), y.begin(), y.end());
  }
  CALL(cudnnDestroyConvolutionDescriptor, geometry);
  CALL(cudnnDestroyFilterDescriptor, w);
  CALL(cudnnDestroyTensorDescriptor, x);
  return answers;
#undef CALL
}

std::vector<Question> Questions() {
  std::vector<Question> questions = {
      {.x = {0, 4, 8, 8}},
      {.x = {2, 4, -1, 8}},
      {.x = {32767, 4, 128, 128}},
      {.x = {32768, 4, 128, 128}},
      {.w = {0, 4, 3, 3}},
      {.w = {6, 2, 3, 3}},
      {.w = {6, 2, 3, 3}, .groups = 2},
      {.w = {5, 2, 3, 3}, .groups = 2},
      {.padding = -1},
      {.stride = 0},
      {.dilation = 0},
      {.groups = 0},
      {.groups = 2},
      {.type = CUDNN_DATA_BFLOAT16},
      {.type = CUDNN_DATA_BFLOAT16, .compute_type = CUDNN_DATA_BFLOAT16},
      {.type = CUDNN_DATA_DOUBLE, .compute_type = CUDNN_DATA_DOUBLE},
      {.format = CUDNN_TENSOR_NCHW},
      {.format = CUDNN_TENSOR_NCHW_VECT_C}};
  for (const int height : {1, 4, 7}) {
    for (const int padding : {0, 3}) {
      for (const int stride : {1, 2, 3}) {
        for (const int dilation : {1, 2}) {
          questions.push_back({{2, 4, height, 9}, {6, 4, 3, 2}, padding, stride, dilation});
        }
      }
    }
  }
  return questions;
}

TEST(RealCudnn, GivesTheSameAnswersAboutDescriptors) {
  void* library = nullptr;
  for (const std::string folder : {COPPICE_TOOLKIT "/lib64/", COPPICE_TOOLKIT "/lib/", ""}) {
    const std::string path = folder + "libcudnn.so." + std::to_string(CUDNN_MAJOR);
    if (library == nullptr) library = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
  }
  ASSERT_NE(library, nullptr) << dlerror();
  ASSERT_NE(dlsym(library, "cudnnGetVersion"), reinterpret_cast<void*>(&cudnnGetVersion));
  const std::vector<Question> questions = Questions();
  for (size_t i = 0; i < questions.size(); ++i) {
    EXPECT_EQ(Ask(nullptr, questions[i]), Ask(library, questions[i])) << "question " << i;
    TakeViolations();
  }
}

}  // namespace
}  // namespace coppice::stand_in
