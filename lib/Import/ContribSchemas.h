//===- ContribSchemas.h - The signatures of ONNX Runtime's operators ------===//

#ifndef ATLAS_LIB_IMPORT_CONTRIBSCHEMAS_H
#define ATLAS_LIB_IMPORT_CONTRIBSCHEMAS_H

#include "llvm/ADT/StringRef.h"

#include <set>
#include <string>

namespace onnx {
class AttributeProto;
class OpSchema;
} // namespace onnx

namespace atlas::importer {

/// The schema of a supported operator that ONNX Runtime defines and ONNX
/// doesn't in this `opset`, such as `com.microsoft.FastGelu`; or null.
const onnx::OpSchema *findContribSchema(llvm::StringRef name, int64_t opset);
/// The names that have such a schema.
std::set<std::string> contribOperators();
/// False if the converter has only the default of this attribute, which the
/// schema declares, and `given` is another value.
bool allowsValue(const onnx::OpSchema &schema,
                 const onnx::AttributeProto &given);

} // namespace atlas::importer

#endif // ATLAS_LIB_IMPORT_CONTRIBSCHEMAS_H
