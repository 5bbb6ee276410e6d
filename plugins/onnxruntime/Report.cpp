//===- Report.cpp - Tells the user which nodes ATLAS left -----------------===//

#include "plugins/onnxruntime/Report.h"

#include <set>

namespace atlas::ort {

constexpr size_t maxLinesInWarning = 10;

static std::string explain(const Node &node) {
  // The compiler's own message starts with the node and its operator.
  std::string subject = concat("node '", node.label(), "': ");
  return node.obstacle.starts_with(subject)
             ? node.obstacle
             : concat(subject, node.operatorName(), ": ", node.obstacle);
}

void Report::add(const Graph &graph) {
  std::set<std::string_view> taken;
  for (const Node &node : graph.nodes)
    if (node.obstacle.empty())
      node.walk([&](const Node &inner) {
        if (&inner != &node)
          taken.insert(inner.label());
      });
  std::erase_if(lines,
                [&](const Line &line) { return taken.contains(line.label); });
  for (const Node &node : graph.nodes)
    if (!node.obstacle.empty() && !node.isAssigned)
      lines.push_back({node.label(), explain(node)});
}

void Report::flush(const Ort::Logger &logger) {
  std::scoped_lock lock(mutex);
  if (lines.empty())
    return;
  std::string warning =
      concat("ATLAS leaves ", lines.size(),
             lines.size() > 1 ? " nodes" : " node", " to ONNX Runtime:");
  std::string rest = "ATLAS also leaves:";
  for (size_t i = 0; i < lines.size(); ++i)
    (i < maxLinesInWarning ? warning : rest) += "\n  " + lines[i].text;
  bool hasRest = lines.size() > maxLinesInWarning;
  if (hasRest)
    warning += "\n  and more, which a log_severity_level of 1 shows";
  log(logger, ORT_LOGGING_LEVEL_WARNING, warning);
  if (hasRest)
    log(logger, ORT_LOGGING_LEVEL_INFO, rest);
  lines.clear();
}

} // namespace atlas::ort
