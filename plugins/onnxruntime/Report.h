//===- Report.h - Tells the user which nodes ATLAS left ---------*- C++ -*-===//

#ifndef ATLAS_PLUGINS_ONNXRUNTIME_REPORT_H
#define ATLAS_PLUGINS_ONNXRUNTIME_REPORT_H

#include "plugins/onnxruntime/Graph.h"
#include "plugins/onnxruntime/Host.h"

#include <mutex>

namespace atlas::ort {

/// Gathers them from all of a model's graphs. A node that is left in a branch
/// may yet be taken with the whole If, so nothing is said before the end.
class Report {
public:
  /// Takes a graph that has been partitioned.
  void add(const Graph &graph);
  void clear() { lines.clear(); }

  /// Logs what it has, once: the first few nodes as a warning, and the rest as
  /// information. Any number of threads may call it.
  void flush(const Ort::Logger &logger);

private:
  struct Line {
    std::string label, text;
  };
  std::vector<Line> lines;
  std::mutex mutex;
};

} // namespace atlas::ort

#endif // ATLAS_PLUGINS_ONNXRUNTIME_REPORT_H
