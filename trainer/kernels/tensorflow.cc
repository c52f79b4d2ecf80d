// op.h on top of TensorFlow's C++ interface.
#include <algorithm>
#include <atomic>
#include <mutex>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/synchronization/blocking_counter.h"
#include "op.h"
#include "tensorflow/core/framework/op.h"
#include "tensorflow/core/framework/op_kernel.h"
#include "tensorflow/core/framework/resource_mgr.h"
#include "tensorflow/core/framework/resource_var.h"
#include "tensorflow/core/framework/shape_inference.h"
#include "tensorflow/core/framework/tensor_util.h"
#include "tensorflow/core/platform/denormal.h"
#include "tensorflow/core/platform/threadpool.h"

namespace trainer {
namespace {

namespace tf = tensorflow;
using Run = void (*)(Call&);

void check(const absl::Status& status) {
  if (!status.ok()) throw status;
}

Tensor view(const tf::Tensor& tensor) {
  const auto sizes = tensor.shape().dim_sizes();
  const bool is_bf16 = tensor.dtype() == tf::DT_BFLOAT16;
  return {tensor.data(), {sizes.begin(), sizes.end()}, tensor.NumElements(), is_bf16};
}

Tensor checked(const char* name, const tf::Tensor& tensor, const Shape& expected) {
  Tensor found = view(tensor);
  const auto fits = [](Index wanted, Index size) { return wanted == ANY || wanted == size; };
  if (!std::equal(expected.begin(), expected.end(), found.shape.begin(), found.shape.end(), fits)) {
    throw std::invalid_argument(absl::StrCat(name, " has shape ", tensor.shape().DebugString(),
                                             ", not [", absl::StrJoin(expected, ","), "]"));
  }
  return found;
}

struct Kernel : tf::OpKernel {
  Kernel(tf::OpKernelConstruction* construction, Run run) : OpKernel(construction), run(run) {}
  void Compute(tf::OpKernelContext* context) override;

  const Run run;
  std::mutex state_lock;
  std::shared_ptr<void> state;
};

class KernelCall final : public Call {
 public:
  KernelCall(Kernel& kernel, tf::OpKernelContext& context) : kernel_(kernel), context_(context) {}

  Tensor input(const char* name) override { return view(named(name)); }

  Tensor input(const char* name, const Shape& expected) override {
    return checked(name, named(name), expected);
  }

  Tensor optional(const char* name, const Shape& expected) override {
    return named(name).NumElements() ? input(name, expected) : Tensor{nullptr, {0}, 0, false};
  }

  Tensor variable(const char* name, const Shape& expected) override {
    tf::ResourceHandle handle;
    tf::core::RefCountPtr<tf::Var> found;
    check(tf::HandleFromInput(&context_, name, &handle));
    check(tf::LookupResource(&context_, handle, &found));
    tf::mutex_lock lock(*found->mu());
    tf::Tensor& value = *found->tensor();
    require(found->is_initialized && value.dtype() == tf::DT_FLOAT, "expected an fp32 variable");
    // Whoever still holds the old value keeps it.
    if (value.NumElements() && !value.RefCountIsOne()) value = tf::tensor::DeepCopy(value);
    return checked(name, held_.emplace_back(value), expected);
  }

  Tensor output(const char* name, const Shape& shape) override {
    tf::Tensor* made;
    check(context_.allocate_output(name, tf::TensorShape(shape), &made));
    return view(*made);
  }

  Tensor scratch(Index bytes) override {
    check(context_.allocate_temp(tf::DT_UINT8, {bytes}, &held_.emplace_back()));
    return view(held_.back());
  }

  double attribute(const char* name) override {
    const tf::AttrValue& value = kernel_.def().attr().at(name);
    return value.has_f() ? value.f() : value.has_b() ? value.b() : double(value.i());
  }

  void* once(const std::function<std::shared_ptr<void>()>& make) override {
    std::lock_guard<std::mutex> lock(kernel_.state_lock);
    if (!kernel_.state) kernel_.state = make();
    return kernel_.state.get();
  }

  void parallel(Index count, const std::function<void(Index)>& task) override {
    std::atomic<Index> next{0};
    const auto work = [&] {
      for (Index number; (number = next++) < count;) task(number);
    };
    const int others = std::clamp<Index>(count, 1, threads()) - 1;
    absl::BlockingCounter working(others);
    for (int other = 0; other < others; ++other) {
      pool().workers->Schedule([&] { work(), working.DecrementCount(); });
    }
    work();
    working.Wait();
  }

  int threads() override { return pool().num_threads; }

 private:
  const tf::Tensor& named(const char* name) {
    const tf::Tensor* found;
    check(context_.input(name, &found));
    return *found;
  }

  const tf::DeviceBase::CpuWorkerThreads& pool() {
    return *context_.device()->tensorflow_cpu_worker_threads();
  }

  Kernel& kernel_;
  tf::OpKernelContext& context_;
  std::vector<tf::Tensor> held_;
};

void Kernel::Compute(tf::OpKernelContext* context) {
  tf::port::ScopedFlushDenormal as_in_the_pool;  // So it does not matter which thread takes a task.
  KernelCall call(*this, *context);
  try {
    run(call);
  } catch (const absl::Status& status) {
    context->SetStatus(status);
  } catch (const std::bad_alloc& error) {
    context->SetStatus(absl::ResourceExhaustedError(error.what()));
  } catch (const std::exception& error) {
    context->SetStatus(absl::InvalidArgumentError(error.what()));
  }
}

struct Factory : tf::kernel_factory::OpKernelFactory {
  explicit Factory(Run run) : run(run) {}
  tf::OpKernel* Create(tf::OpKernelConstruction* made) override { return new Kernel(made, run); }
  const Run run;
};

}  // namespace

Op::Op(const char* name, Specs attributes, Specs inputs, Specs outputs, Run run) {
  tf::OpDefBuilder builder(name);
  for (const auto& spec : attributes) builder.Attr(spec);
  for (const auto& spec : inputs) builder.Input(spec);
  for (const auto& spec : outputs) builder.Output(spec);
  builder.SetShapeFn([](tf::shape_inference::InferenceContext* shapes) {
    // Python sets the shapes that it knows.
    for (int n = 0; n < shapes->num_outputs(); ++n) shapes->set_output(n, shapes->UnknownShape());
    return absl::OkStatus();
  });
  tf::OpRegistry::Global()->Register([builder](auto* data) { return builder.Finalize(data); });
  const tf::KernelDef* on_cpu = tf::KernelDefBuilder(name).Device(tf::DEVICE_CPU).Build();
  tf::kernel_factory::OpKernelRegistrar(on_cpu, name, std::make_unique<Factory>(run));
}

}  // namespace trainer
