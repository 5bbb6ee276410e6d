//===- Measurement.cpp - A line of the tuner's log ------------------------===//

#include "lib/Compiler/Measurement.h"

#include "lib/Dialect/Schedules.h"
#include "llvm/Support/JSON.h"

namespace atlas {

void Measurement::print(llvm::raw_ostream &os) const {
  llvm::json::OStream json(os);
  json.object([&] {
    json.attribute("card", device.name);
    json.attribute("kernel", kernel);
    json.attribute("launches", launches);
    json.attribute("family", candidate.family->name());
    json.attribute("schedule", formatSchedule(candidate.schedule));
    json.attribute("estimated_seconds", candidate.estimate.seconds);
    json.attributeObject("features", [&] {
      for (const auto &[name, value] : candidate.estimate.features)
        json.attribute(name, value);
    });
    json.attribute("seconds", (modelSeconds - restSeconds) /
                                  static_cast<double>(launches));
    json.attribute("model_seconds", modelSeconds);
    json.attribute("incumbent", formatSchedule(incumbent.schedule));
    json.attribute("incumbent_model_seconds", incumbentModelSeconds);
    json.attribute("kept", kept);
  });
  os << '\n';
}

} // namespace atlas
