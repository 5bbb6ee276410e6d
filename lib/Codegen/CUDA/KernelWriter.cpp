//===- KernelWriter.cpp - Assembles one kernel's source -------------------===//

#include "lib/Codegen/CUDA/KernelWriter.h"

#include "lib/Codegen/CUDA/Printer.h"
#include "lib/Codegen/CUDA/SplitReads.h"
#include "lib/Dialect/Constants.h"
#include "lib/Dialect/Schedules.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/FormatVariadic.h"

using namespace mlir;
using llvm::formatv;

namespace atlas {

/// A dimension's name, kept only where it can't be anything but an identifier.
static std::string dimensionName(const Expr &dimension, size_t position) {
  StringRef name = dimension.asAtom()->name;
  bool isPlain = name.size() <= 24 && llvm::all_of(name, [](char c) {
                   return llvm::isAlpha(c) || c == '_';
                 });
  return isPlain ? ("dim_" + name).str() : "dim" + std::to_string(position);
}

KernelWriter::KernelWriter(FusionOp fusion, StringRef name,
                           const Device &target, bool checked, bool wideIndex)
    : source(fusion), device(target), checked(checked), wideIndex(wideIndex),
      headers{"math.cuh"} {
  kernel.name = name;
  unsigned inputs = fusion.getNumOperands(), buffer = 0;
  for (; buffer < inputs + fusion.getNumResults(); ++buffer) {
    environment.push_back(buffer < inputs
                              ? "in" + std::to_string(buffer)
                              : "out" + std::to_string(buffer - inputs));
    kernel.arguments.emplace_back(BufferArgument{buffer});
  }
  for (auto [position, dimension] : llvm::enumerate(dimensionsOf(fusion))) {
    environment.push_back(dimensionName(dimension, position));
    kernel.arguments.emplace_back(
        SizeArgument{dimension, wideIndex ? 64U : 32U});
  }
  for (auto [bytes, parameter] :
       {std::pair(fusion.getScratchBytes(), "u8 *scratch"),
        std::pair(fusion.getCounterBytes(), "u32 *counters")})
    if (bytes > 0) {
      extraParameters.emplace_back(parameter);
      kernel.arguments.emplace_back(BufferArgument{buffer++});
    }
}

std::string KernelWriter::typeName(Type element) {
  return cudaType(storageType(element));
}

void KernelWriter::guard(const Expr &size, int64_t limit) {
  if (size.upperBound() > limit &&
      !llvm::is_contained(kernel.guards, SizeLimit{size, limit}))
    kernel.guards.push_back({size, limit});
}

void KernelWriter::include(StringRef header) {
  if (!llvm::is_contained(headers, header))
    headers.push_back(header.str());
}

static void appendIndented(std::string &out, const Twine &text,
                           unsigned indent) {
  std::string whole = text.str();
  for (StringRef line : llvm::split(StringRef(whole).rtrim('\n'), '\n'))
    out += (line.empty() ? "" : std::string(indent, ' ')) + line.str() + "\n";
}

void KernelWriter::addDeclaration(const Twine &text) {
  appendIndented(declarations, text, 0);
}

void KernelWriter::addMember(const Twine &text) {
  appendIndented(members, text, 2);
}

void KernelWriter::addStatement(const Twine &text) {
  appendIndented(statements, text, 2);
}

void KernelWriter::addParameter(const Twine &declaration,
                                KernelArgument argument) {
  extraParameters.push_back(declaration.str());
  kernel.arguments.push_back(std::move(argument));
}

void KernelWriter::addTensorMap(StringRef name, TensorMapArgument map) {
  constexpr int64_t maxStride = (int64_t(1) << 40) - 1;
  for (const Expr &extent : map.extents)
    guard(extent, std::numeric_limits<int32_t>::max());
  for (const Expr &stride : map.byteStrides)
    guard(stride, maxStride);
  addParameter("const __grid_constant__ TensorMap " + name, std::move(map));
}

//===----------------------------------------------------------------------===//
// Hooks
//===----------------------------------------------------------------------===//

Type laneType(Type scalar, int64_t lanes) {
  return lanes == 1 ? scalar : VectorType::get(lanes, scalar);
}

Value emitCall(ElementEmitter &emitter, const Twine &callee, Type result,
               ValueRange arguments, StringRef name) {
  CodeBuilder &b = emitter.builder();
  auto call = b.create<func::CallOp>(
      callee.str(), result ? TypeRange(result) : TypeRange(), arguments);
  if (!name.empty())
    call->setAttr(nameAttribute, b.getStringAttr(name));
  return result ? call.getResult(0) : Value();
}

Value emitAddress(ElementEmitter &emitter, const Access &access) {
  Value buffer = emitter.bufferOf(cast<BlockArgument>(access.tensor));
  return emitCall(emitter, "addressOf", buffer.getType(),
                  {buffer, emitter.emit(access.offset())});
}

KernelWriter::Function KernelWriter::build(const Hook &hook, HookBody body) {
  CodeBuilder b(source.getLoc(), source.getContext());
  SmallVector<Type> types = ElementEmitter::environmentTypes(source);
  Function function{nullptr, environment};
  for (const Hook::IndexParameter &index : hook.indices) {
    types.push_back(b.getIndexType());
    function.names.push_back(index.name.str());
  }
  for (const Hook::ValueParameter &value : hook.values) {
    types.push_back(laneType(value.element, value.lanes));
    function.names.push_back(value.name.str());
  }
  function.op = b.create<func::FuncOp>(hook.name, b.getFunctionType(types, {}));
  Block *block = function.op->addEntryBlock();
  b.setInsertionPointToEnd(block);

  ValueRange arguments = block->getArguments();
  ElementEmitter emitter(b, source, arguments.take_front(environment.size()),
                         {.checked = checked});
  Index indices;
  for (auto [index, value] :
       llvm::zip(hook.indices, arguments.drop_front(environment.size())))
    indices.push_back(emitter.variable(value, index.extent, index.step));
  Value result =
      body(emitter, indices, arguments.take_back(hook.values.size()));
  b.create<func::ReturnOp>(result ? ValueRange(result) : ValueRange());
  llvm::append_range(large, emitter.mayExceedInt32());
  return function;
}

std::string KernelWriter::printBody(Function &function, unsigned indent) const {
  Block &body = function.op->front();
  eraseUnusedCode(body);
  return printCuda(body, function.names, wideIndex, indent);
}

void KernelWriter::printHook(const Hook &hook, Function &function,
                             StringRef result, StringRef extraParameter) {
  SmallVector<std::string> parameters;
  for (const Hook::IndexParameter &index : hook.indices)
    parameters.push_back(("Index " + index.name).str());
  for (const Hook::ValueParameter &value : hook.values)
    parameters.push_back(cudaType(laneType(value.element, value.lanes)) + " " +
                         value.name.str());
  if (!extraParameter.empty())
    parameters.push_back(extraParameter.str());

  Operation *exit = function.op->front().getTerminator();
  std::string type = !result.empty() ? result.str()
                     : exit->getNumOperands() > 0
                         ? cudaType(exit->getOperand(0).getType())
                         : "void";
  std::string head = formatv("ATLAS_DEVICE {0} {1}({2}) const", type, hook.name,
                             llvm::join(parameters, ", "));
  std::string body = printBody(function, 2);
  if (llvm::count(body, '\n') == 1 && head.size() + body.size() < 90)
    addMember(head + " { " + StringRef(body).trim() + " }");
  else
    addMember("\n" + head + " {\n" + body + "}");
}

void KernelWriter::addSize(StringRef name, const Expr &value) {
  addHook({name, {}}, [&](ElementEmitter &emitter, ArrayRef<Expr>, ValueRange) {
    return emitter.emit(value);
  });
}

void KernelWriter::addHook(const Hook &hook, HookBody body) {
  Function function = build(hook, body);
  printHook(hook, function, "");
}

void KernelWriter::addIndexHook(const Hook &hook, StringRef type,
                                function_ref<Index(ArrayRef<Expr>)> body) {
  SmallVector<Value> results;
  Function function =
      build(hook, [&](ElementEmitter &emitter, ArrayRef<Expr> at, ValueRange) {
        CodeBuilder &b = emitter.builder();
        for (const Expr &coordinate : body(at)) {
          Value &result = results.emplace_back(emitter.emit(coordinate));
          if (wideIndex)
            result = b.createOrFold<arith::IndexCastOp>(b.getI32Type(), result);
        }
        return Value();
      });
  Operation *exit = function.op->front().getTerminator();
  exit->setOperands(results);
  exit->setAttr("aggregate", UnitAttr::get(exit->getContext()));
  printHook(hook, function, type);
}

int64_t KernelWriter::addSplitHook(const Hook &hook, StringRef fetch,
                                   StringRef fetched, bool withConstants,
                                   HookBody body) {
  Function late = build(hook, body);
  Block &block = late.op->front();
  SmallVector<Value> excluded(
      block.getArguments().take_back(hook.values.size()));
  for (BlockArgument input : source.getBody()->getArguments())
    if (!withConstants && isReadOnlyInRun(input))
      excluded.push_back(block.getArgument(input.getArgNumber()));
  Function early{splitReads(*late.op, excluded), late.names};

  std::string fields;
  int64_t bytes = 0;
  for (auto [position, type] :
       llvm::enumerate(early.op->front().getTerminator()->getOperandTypes())) {
    fields += formatv("  {0} read{1};\n", cudaType(type), position);
    late.names.push_back(formatv("fetched.read{0}", position));
    bytes += byteWidth(getElementTypeOrSelf(type)) *
             laneCount(block.getArgument(late.names.size() - 1));
  }
  addMember("\nstruct " + fetched + " {\n" + fields + "};");
  printHook({fetch, hook.indices}, early, fetched);
  printHook(hook, late, "", ("const " + fetched + " &fetched").str());
  return bytes;
}

void KernelWriter::addCode(function_ref<void(ElementEmitter &)> body) {
  Function function = build(
      {"kernel", {}}, [&](ElementEmitter &emitter, ArrayRef<Expr>, ValueRange) {
        body(emitter);
        return Value();
      });
  statements += printBody(function, 2);
}

//===----------------------------------------------------------------------===//
// The file
//===----------------------------------------------------------------------===//

std::string KernelWriter::comment() const {
  std::string text;
  llvm::raw_string_ostream os(text);
  FusionOp op = source;
  for (auto [name, tensor] :
       llvm::zip(environment, llvm::concat<Value>(ValueRange(op.getInputs()),
                                                  ValueRange(op.getResults()))))
    os << "// " << name << ": " << elementTypeOf(tensor)
       << toString(shapeOf(tensor)) << '\n';
  return text + "// schedule: " + formatSchedule(schedule()) + '\n';
}

std::string KernelWriter::declareEnvironment(unsigned position,
                                             bool asParameter) const {
  FusionOp op = source;
  const std::string &name = environment[position];
  unsigned inputs = op.getNumOperands();
  if (position >= inputs + op.getNumResults())
    return "Index " + name;
  if (position >= inputs)
    return typeName(elementTypeOf(op.getResult(position - inputs))) + " *" +
           name;
  // Only weights may be read early; see waitForProducers.
  bool restricted =
      asParameter && isReadOnlyInRun(op.getBody()->getArgument(position));
  return formatv("const {0} *{1}{2}",
                 typeName(elementTypeOf(op.getOperand(position))),
                 restricted ? "__restrict__ " : "", name);
}

std::string KernelWriter::defineStruct(StringRef name) const {
  std::string text =
      "struct " + name.str() + " {\n  using Index = ::Index;\n\n";
  for (unsigned position = 0; position < environment.size(); ++position)
    text += "  " + declareEnvironment(position, /*asParameter=*/false) + ";\n";
  return text + "\n" + members + "};\n";
}

std::string KernelWriter::addStruct(StringRef name, function_ref<void()> fill) {
  std::string others = std::exchange(members, "");
  fill();
  declarations += (declarations.empty() ? "" : "\n") + defineStruct(name);
  members = std::move(others);
  return name.str() + "{" + llvm::join(environment, ", ") + "}";
}

std::string KernelWriter::prefetchSmallConstants() const {
  constexpr int64_t maxBytes = 32 << 10, unit = 16;
  FusionOp op = source;
  std::string text;
  for (BlockArgument input : op.getBody()->getArguments()) {
    int64_t bytes = byteCount(input).upperBound() / unit * unit;
    if (device.hasBulkPrefetch && isReadOnlyInRun(input) && bytes > 0 &&
        bytes <= maxBytes)
      text += formatv("  prefetchConstant({0}, {1});\n",
                      environment[input.getArgNumber()], bytes);
  }
  return text;
}

CudaKernel KernelWriter::finish(const LaunchShape &launch) {
  llvm::raw_string_ostream os(kernel.source);
  os << comment() << '\n';
  for (const std::string &header : headers)
    os << "#include \"" << header << "\"\n";
  os << "\nusing namespace atlas;\nusing Index = "
     << (wideIndex ? "i64" : "i32") << ";\n\n";
  if (!declarations.empty())
    os << declarations << '\n';

  SmallVector<std::string> parameters;
  for (unsigned position = 0; position < environment.size(); ++position)
    parameters.push_back(declareEnvironment(position, /*asParameter=*/true));
  llvm::append_range(parameters, extraParameters);
  if (!members.empty())
    os << defineStruct("Op") << '\n';

  os << "extern \"C\" __global__ void __launch_bounds__(" << launch.threads;
  if (launch.minBlocks > 0)
    os << ", " << launch.minBlocks;
  os << ")\n"
     << kernel.name << "(\n    " << llvm::join(parameters, ",\n    ")
     << ") {\n";
  os << prefetchSmallConstants();
  if (!members.empty())
    os << "  const Op op{" << llvm::join(environment, ", ") << "};\n";
  os << statements << "}\n";

  for (auto [axis, blocks] : llvm::enumerate(launch.grid))
    guard(blocks, axis == 0 ? std::numeric_limits<int32_t>::max()
                            : std::numeric_limits<uint16_t>::max());
  kernel.grid = launch.grid;
  kernel.threads = launch.threads;
  kernel.sharedBytes = launch.sharedBytes;
  kernel.cluster = launch.cluster;
  kernel.persistentBlocks = launch.persistentBlocks;
  kernel.tensorCoreType = launch.tensorCoreType;
  return std::move(kernel);
}

} // namespace atlas
