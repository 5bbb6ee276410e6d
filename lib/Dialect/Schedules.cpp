//===- Schedules.cpp - Schedules as text ----------------------------------===//

#include "lib/Dialect/Schedules.h"

#include "lib/Dialect/ScheduleVerifier.h"

using namespace mlir;

namespace atlas {

std::string formatSchedule(ScheduleAttr schedule) {
  std::string text = schedule.getFamily().str();
  char separator = ':';
  for (NamedAttribute entry : schedule.getParameters())
    text += std::exchange(separator, ',') + entry.getName().str() + '=' +
            std::to_string(schedule[entry.getName()]);
  return text;
}

llvm::Expected<ScheduleAttr> parseSchedule(MLIRContext *context,
                                           StringRef text) {
  auto [family, rest] = text.split(':');
  SmallVector<ScheduleAttr::Parameter> parameters;
  for (StringRef setting; !rest.empty();) {
    std::tie(setting, rest) = rest.split(',');
    auto [name, digits] = setting.split('=');
    if (name.empty() ||
        digits.getAsInteger(10, parameters.emplace_back(name, 0).second))
      return llvm::createStringError(
          "the schedule '" + text +
          "' is not of the form family:name=value,name=value");
  }
  if (!llvm::all_of(parameters, [&](const auto &parameter) {
        return llvm::count(llvm::make_first_range(parameters),
                           parameter.first) == 1;
      }))
    return llvm::createStringError("the schedule '" + text +
                                   "' sets a field twice");
  auto schedule = ScheduleAttr::get(context, family, parameters);
  if (std::string fault = ScheduleVerifier::of(context).findFault(schedule);
      !fault.empty())
    return llvm::createStringError(fault);
  return schedule;
}

bool matchesSchedule(ScheduleAttr schedule, ScheduleAttr partial) {
  return schedule.getFamily() == partial.getFamily() &&
         llvm::all_of(partial.getParameters(), [&](NamedAttribute entry) {
           return schedule[entry.getName()] == partial[entry.getName()];
         });
}

} // namespace atlas
