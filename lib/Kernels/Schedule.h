//===- Schedule.h - A struct of choices, and its attribute ----------------===//
//
// A family's schedule is a struct of integers and flags with a table of its
// fields. The table drives printing, parsing and verification:
//
//   struct LoopSchedule {
//     int64_t vector = 0, threads = 0;
//
//     static constexpr auto fields() {
//       using S = LoopSchedule;
//       return std::array{Field("vector", &S::vector),
//                         Field("threads", &S::threads)};
//     }
//   };
//
// gives `#atlas.schedule<"loop" {threads = 256, vector = 8}>` in the IR, and
// `loop:threads=256,vector=8` in flags and tuning files.
//
//===----------------------------------------------------------------------===//

#ifndef ATLAS_LIB_KERNELS_SCHEDULE_H
#define ATLAS_LIB_KERNELS_SCHEDULE_H

#include "lib/Dialect/Ops.h"

#include <array>

namespace atlas {

template <typename Schedule>
class Field {
public:
  constexpr Field(llvm::StringLiteral name, int64_t Schedule::*member)
      : spelling(name), number(member) {}
  constexpr Field(llvm::StringLiteral name, bool Schedule::*member)
      : spelling(name), flag(member) {}

  llvm::StringRef name() const { return spelling; }
  int64_t get(const Schedule &schedule) const {
    return number ? schedule.*number : int64_t(schedule.*flag);
  }
  void set(Schedule &schedule, int64_t value) const {
    if (number)
      schedule.*number = value;
    else
      schedule.*flag = value != 0;
  }

private:
  llvm::StringLiteral spelling;
  int64_t Schedule::*number = nullptr;
  bool Schedule::*flag = nullptr;
};

/// For a family that has nothing to choose.
struct EmptySchedule {
  static constexpr std::array<Field<EmptySchedule>, 0> fields() { return {}; }
};

template <typename Schedule>
ScheduleAttr toAttribute(mlir::MLIRContext *context, llvm::StringRef family,
                         const Schedule &schedule) {
  llvm::SmallVector<ScheduleAttr::Parameter, 16> values;
  for (const auto &field : Schedule::fields())
    values.emplace_back(field.name(), field.get(schedule));
  return ScheduleAttr::get(context, family, values);
}

/// A field that the attribute lacks is 0.
template <typename Schedule>
Schedule fromAttribute(ScheduleAttr attribute) {
  Schedule schedule{};
  for (const auto &field : Schedule::fields())
    field.set(schedule, attribute[field.name()]);
  return schedule;
}

template <typename Schedule>
bool haveEqualFields(const Schedule &a, const Schedule &b) {
  return llvm::all_of(Schedule::fields(), [&](const auto &field) {
    return field.get(a) == field.get(b);
  });
}

} // namespace atlas

#endif // ATLAS_LIB_KERNELS_SCHEDULE_H
