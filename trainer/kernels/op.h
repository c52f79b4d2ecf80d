// All that a kernel sees of TensorFlow. Only tensorflow.cc includes TensorFlow's own headers, which
// take long to compile, so the kernels can be built quickly for each instruction set.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <stdexcept>
#include <string>
#include <vector>

namespace trainer {

using Index = int64_t;
using Shape = std::vector<Index>;
constexpr Index ANY = -1;  // in an expected shape

struct Bf16 {
  uint16_t bits;
};

struct Tensor {
  void* data;
  Shape shape;
  Index size;
  bool is_bf16;

  template <class T = float>
  T* as() const {
    return static_cast<T*>(data);
  }
};

// One run of an op. What it throws reaches Python as an InvalidArgumentError.
class Call {
 public:
  virtual Tensor input(const char* name) = 0;

  // These check the tensor's shape. An optional input may also be empty, and then has no data.
  virtual Tensor input(const char* name, const Shape& expected) = 0;
  virtual Tensor optional(const char* name, const Shape& expected) = 0;
  virtual Tensor variable(const char* name, const Shape& expected) = 0;  // to update in place

  virtual Tensor output(const char* name, const Shape& shape) = 0;
  virtual Tensor scratch(Index bytes) = 0;  // lasts until the op returns
  virtual double attribute(const char* name) = 0;

  // What `make` returned the first time that this node of the graph asked.
  virtual void* once(const std::function<std::shared_ptr<void>()>& make) = 0;

  // Runs task(0) to task(count - 1) on TensorFlow's threads. Tasks must not throw.
  virtual void parallel(Index count, const std::function<void(Index)>& task) = 0;
  virtual int threads() = 0;

 protected:
  ~Call() = default;
};

// Registers an op when the library loads. The three lists are in the notation of REGISTER_OP.
struct Op {
  using Specs = std::vector<std::string>;
  Op(const char* name, Specs attributes, Specs inputs, Specs outputs, void (*run)(Call&));
};

inline void require(bool holds, const char* otherwise) {
  if (!holds) throw std::invalid_argument(otherwise);
}

inline Index ceil_div(Index size, Index step) { return (size + step - 1) / step; }

// Calls `run` with a value of the tensor's type, for use in a template.
template <class Run>
void with_type(const Tensor& tensor, Run run) {
  tensor.is_bf16 ? run(Bf16{}) : run(float{});
}

}  // namespace trainer
