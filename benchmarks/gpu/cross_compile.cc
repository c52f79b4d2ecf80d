// cross_compile FILE UPDATES: compiles an HloModuleProto with TensorFlow's own XLA, for the card that
// XLA_FLAGS describes. Its first UPDATES results are written over its first arguments. Prints the
// bytes of memory that the program takes, and then its optimised HLO.
#include <fstream>
#include <iostream>

#include "xla/debug_options_flags.h"
#include "xla/service/compiler.h"

// Its own header needs LLVM's, which TensorFlow does not ship. This is its constructor, and room.
namespace xla::gpu {
struct alignas(64) NVPTXCompiler {
  NVPTXCompiler();
  char room[1 << 16];
};
}  // namespace xla::gpu

template <typename T>
T OrExit(absl::StatusOr<T> result) {
  if (result.ok()) return *std::move(result);
  std::cerr << result.status().message() << "\n";
  std::exit(1);
}

int main(int, char** arguments) {
  std::ifstream file(arguments[1], std::ios::binary);
  xla::HloModuleProto proto;
  if (!proto.ParseFromString(std::string(std::istreambuf_iterator<char>(file), {}))) return 1;
  auto options = xla::GetDebugOptionsFromFlags();
  auto config = OrExit(xla::HloModule::CreateModuleConfigFromProto(proto, options));
  auto module = OrExit(xla::HloModule::CreateFromProto(proto, config));
  for (int n = 0; n < std::atoi(arguments[2]); ++n) {
    if (!module->input_output_alias_config().SetUpAlias({n}, n, {}).ok()) return 1;
  }
  auto& compiler = *reinterpret_cast<xla::Compiler*>(new xla::gpu::NVPTXCompiler());
  const xla::Compiler::CompileOptions none;
  module = OrExit(compiler.RunHloPasses(std::move(module), nullptr, none));
  auto executable = OrExit(compiler.RunBackend(std::move(module), nullptr, none));
  // A run keeps its programs on disk, which fails if any part of one cannot be serialised.
  auto stored = OrExit(OrExit(compiler.Export(executable.get()))->SerializeAsString());
  OrExit(compiler.LoadAotCompilationResult(stored));
  int64_t bytes = 0;
  for (const auto* allocation : executable->GetAllocations()) bytes += allocation->size();
  std::cout << bytes << "\n" << executable->module().ToString() << std::endl;
  std::_Exit(0);
}
