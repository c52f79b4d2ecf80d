// y = a b in bf16, by the oneDNN that TensorFlow ships. Unlike TensorFlow's own op, it reads and
// writes fp32 too, so no cast is a pass of its own, and it can keep `b` laid out between calls.
#include <algorithm>

#include "dnnl.hpp"
#include "dnnl_threadpool.hpp"
#include "op.h"

namespace trainer {
namespace {

using dnnl::memory;
using Layout = memory::format_tag;
constexpr auto BF16 = memory::data_type::bf16, F32 = memory::data_type::f32;
constexpr Index USUAL_ROWS = 1024;  // A kept layout is the one that suits this many.

class Threads : public dnnl::threadpool_interop::threadpool_iface {
 public:
  explicit Threads(Call& call) : call_(call) {
    dnnl_threadpool_interop_set_max_concurrency(call.threads());
  }
  int get_num_threads() const override { return call_.threads(); }
  bool get_in_parallel() const override { return busy_; }
  uint64_t get_flags() const override { return 0; }
  void wait() override {}

  void parallel_for(int count, const std::function<void(int, int)>& task) override {
    busy_ = true;
    call_.parallel(count, [&](Index number) { task(number, count); });
    busy_ = false;
  }

 private:
  Call& call_;
  bool busy_ = false;
};

const dnnl::engine& engine() {
  static const auto* cpu = new dnnl::engine(dnnl::engine::kind::cpu, 0);
  return *cpu;
}

memory matrix(const Tensor& tensor, bool transposed) {
  Shape shape = tensor.shape;
  if (transposed) std::swap(shape[0], shape[1]);
  const memory::desc layout(shape, tensor.is_bf16 ? BF16 : F32,
                            transposed ? Layout::ba : Layout::ab);
  return {layout, engine(), tensor.data};
}

void multiply(Call& call) {
  const bool transpose_a = call.attribute("transpose_a"),
             transpose_b = call.attribute("transpose_b");
  const Tensor given_a = call.input("a", {ANY, ANY}), given_b = call.input("b", {ANY, ANY});
  const Index rows = given_a.shape[transpose_a], depth = given_a.shape[!transpose_a];
  const Index columns = given_b.shape[!transpose_b];
  require(given_b.shape[transpose_b] == depth, "a and b differ in their inner size");
  const Tensor result = call.output("y", {rows, columns});
  if (!result.size || !depth) {
    std::fill_n(result.as<char>(), result.size * (result.is_bf16 ? 2 : 4), 0);
    return;
  }

  Threads threads(call);
  dnnl::stream stream = dnnl::threadpool_interop::make_stream(engine(), &threads);
  const auto copied = [&](memory from, memory to) {
    dnnl::reorder(from, to).execute(stream, from, to);
    return to;
  };
  const auto laid_out = [&](const memory& from, const memory::desc& layout) {
    if (from.get_desc() == layout) return from;
    return copied(from, {layout, engine(), call.scratch(layout.get_size()).data});
  };
  const memory a = matrix(given_a, transpose_a), b = matrix(given_b, transpose_b);
  const memory y = matrix(result, false);
  dnnl::primitive_attr own_scratchpad;
  own_scratchpad.set_scratchpad_mode(dnnl::scratchpad_mode::user);
  const auto plan_for = [&](Index rows, const memory::desc& b_layout) {
    const memory::desc a_layout({rows, depth}, BF16, transpose_a ? Layout::ba : Layout::ab);
    const memory::desc y_layout({rows, columns}, y.get_desc().get_data_type(), Layout::ab);
    return dnnl::matmul::primitive_desc(engine(), a_layout, b_layout, y_layout, own_scratchpad);
  };

  const memory::desc any({depth, columns}, BF16, Layout::any);
  const auto keep_b = [&] {
    return std::make_shared<memory>(
        copied(b, {plan_for(USUAL_ROWS, any).weights_desc(), engine()}));
  };
  const auto* kept =
      call.attribute("constant_b") ? static_cast<memory*>(call.once(keep_b)) : nullptr;
  const auto plan = plan_for(rows, kept ? kept->get_desc() : any);
  const memory::desc scratchpad = plan.scratchpad_desc();
  dnnl::matmul(plan).execute(
      stream,
      {{DNNL_ARG_SRC, laid_out(a, plan.src_desc())},
       {DNNL_ARG_WEIGHTS, kept ? *kept : laid_out(b, plan.weights_desc())},
       {DNNL_ARG_DST, y},
       {DNNL_ARG_SCRATCHPAD, {scratchpad, engine(), call.scratch(scratchpad.get_size()).data}}});
}

const Op MATMUL("TrainerMatmul",
                {"A: {float, bfloat16}", "B: {float, bfloat16}", "dtype: {float, bfloat16}",
                 "transpose_a: bool = false", "transpose_b: bool = false",
                 "constant_b: bool = false"},
                {"a: A", "b: B"}, {"y: dtype"}, multiply);

}  // namespace
}  // namespace trainer
