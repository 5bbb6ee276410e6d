//===- Dialect.cpp - Registration, attributes and generated code ----------===//

#include "lib/Dialect/Ops.h"

#include "mlir/IR/DialectImplementation.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;

namespace atlas {
// NOLINTNEXTLINE(readability-identifier-naming): LLVM's spelling
static llvm::hash_code hash_value(const Shape &values) {
  return llvm::hash_combine_range(values);
}
} // namespace atlas

#include "lib/Dialect/Dialect.cpp.inc"
#include "lib/Dialect/Enums.cpp.inc"
#include "lib/Dialect/Interfaces.cpp.inc"
#define GET_ATTRDEF_CLASSES
#include "lib/Dialect/Attributes.cpp.inc"
#define GET_OP_CLASSES
#include "lib/Dialect/Ops.cpp.inc"

namespace atlas {

void AtlasDialect::initialize() {
  addAttributes<
#define GET_ATTRDEF_LIST
#include "lib/Dialect/Attributes.cpp.inc"
      >();
  addOperations<
#define GET_OP_LIST
#include "lib/Dialect/Ops.cpp.inc"
      >();
  addControlOps();
}

bool isView(Operation *op) { return isa_and_present<ViewOpInterface>(op); }

Value stripViews(Value value) {
  while (isView(value.getDefiningOp()))
    value = value.getDefiningOp()->getOperand(0);
  return value;
}

//===----------------------------------------------------------------------===//
// Lists of expressions
//===----------------------------------------------------------------------===//

static std::string printList(ArrayRef<Expr> values) {
  return llvm::join(
      llvm::map_range(values,
                      [](const Expr &e) { return e.str(/*withBounds=*/true); }),
      ", ");
}

static std::optional<Shape> parseList(StringRef text,
                                      ArrayRef<Expr> extents = {}) {
  Shape values;
  while (!(text = text.ltrim()).empty()) {
    if (!values.empty() && !text.consume_front(","))
      return std::nullopt;
    std::optional<Expr> value = Expr::parse(text, extents);
    if (!value)
      return std::nullopt;
    values.push_back(*value);
  }
  return values;
}

static ParseResult parseQuoted(AsmParser &parser, std::string &text) {
  return failure(parser.parseLess() || parser.parseString(&text) ||
                 parser.parseGreater());
}

Attribute SizesAttr::parse(AsmParser &parser, Type) {
  SMLoc location = parser.getCurrentLocation();
  std::string text;
  if (parseQuoted(parser, text))
    return {};
  if (std::optional<Shape> values = parseList(text))
    return get(parser.getContext(), *values);
  parser.emitError(location, "expected sizes such as \"batch[1:32] * 2, 768\"");
  return {};
}

void SizesAttr::print(AsmPrinter &printer) const {
  printer << "<\"" << printList(getValues()) << "\">";
}

Attribute MapAttr::parse(AsmParser &parser, Type) {
  SMLoc location = parser.getCurrentLocation();
  std::string text;
  if (parseQuoted(parser, text))
    return {};
  auto [before, after] = StringRef(text).split("->");
  if (std::optional<Shape> domain = parseList(before))
    if (std::optional<Index> index = parseList(after, *domain))
      return get(parser.getContext(), *domain, *index);
  parser.emitError(location, "expected a map such as \"2, 6 -> d1, d0\"");
  return {};
}

void MapAttr::print(AsmPrinter &printer) const {
  printer << "<\"" << printList(getDomain()) << " -> " << printList(getIndex())
          << "\">";
}

//===----------------------------------------------------------------------===//
// Schedules
//===----------------------------------------------------------------------===//

ScheduleAttr ScheduleAttr::get(MLIRContext *context, StringRef family,
                               ArrayRef<Parameter> parameters) {
  Builder builder(context);
  NamedAttrList entries;
  for (auto [name, value] : parameters)
    entries.set(name, builder.getI64IntegerAttr(value));
  return get(context, family, entries.getDictionary(context));
}

int64_t ScheduleAttr::operator[](StringRef name) const {
  auto value = getParameters().getAs<IntegerAttr>(name);
  return value ? value.getInt() : 0;
}

Attribute ScheduleAttr::parse(AsmParser &parser, Type) {
  std::string family;
  SmallVector<Parameter> parameters;
  auto parseParameter = [&] {
    auto &[name, value] = parameters.emplace_back();
    return failure(parser.parseKeyword(&name) || parser.parseEqual() ||
                   parser.parseInteger(value));
  };
  if (parser.parseLess() || parser.parseString(&family) ||
      parser.parseCommaSeparatedList(AsmParser::Delimiter::Braces,
                                     parseParameter) ||
      parser.parseGreater())
    return {};
  return get(parser.getContext(), family, parameters);
}

void ScheduleAttr::print(AsmPrinter &printer) const {
  printer << "<\"" << getFamily() << "\" {";
  llvm::interleaveComma(getParameters(), printer, [&](NamedAttribute entry) {
    printer << entry.getName().getValue() << " = "
            << cast<IntegerAttr>(entry.getValue()).getInt();
  });
  printer << "}>";
}

} // namespace atlas
