//===- DiscardableAttrs.h - The names of the atlas.* attributes -----------===//
//
// Each is declared and documented in dialects/DiscardableAttrs.td.
//
//===----------------------------------------------------------------------===//

#ifndef ATLAS_LIB_DIALECT_DISCARDABLEATTRS_H
#define ATLAS_LIB_DIALECT_DISCARDABLEATTRS_H

#include "llvm/ADT/StringRef.h"

namespace atlas {

constexpr llvm::StringLiteral nodeCountAttribute = "atlas.nodes";
constexpr llvm::StringLiteral filesAttribute = "atlas.files";
constexpr llvm::StringLiteral nameAttribute = "atlas.name";
constexpr llvm::StringLiteral guardsAttribute = "atlas.guards";
constexpr llvm::StringLiteral keptAttribute = "atlas.keep_fp32";
constexpr llvm::StringLiteral weightAttribute = "atlas.weight";
constexpr llvm::StringLiteral unfusedAttribute = "atlas.unfused";
constexpr llvm::StringLiteral contractAttribute = "atlas.contract";

constexpr llvm::StringLiteral replacesAttribute = "atlas.replaces";
constexpr llvm::StringLiteral initialAttribute = "atlas.initial";
constexpr llvm::StringLiteral randomAttribute = "atlas.random";
constexpr llvm::StringLiteral growingAxisAttribute = "atlas.growing_axis";

constexpr llvm::StringLiteral guardedAttribute = "atlas.guarded";
constexpr llvm::StringLiteral workspaceAttribute = "atlas.workspace";
constexpr llvm::StringLiteral workspaceBoundAttribute = "atlas.workspace_bound";
constexpr llvm::StringLiteral stateAttribute = "atlas.state";

} // namespace atlas

#endif // ATLAS_LIB_DIALECT_DISCARDABLEATTRS_H
