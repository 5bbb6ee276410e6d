//===- Report.cpp - Measurements, for people and for programs -------------===//

#include "Report.h"
#include "Text.h"
#include "runtime/arrays/Failure.h"
#include "runtime/support/Json.h"

#include <algorithm>
#include <cstring>

namespace atlas::run {
namespace {

namespace json = rt::json;
using Kernels = std::span<const atlas_kernel_info>;

/// A rate beside the device's limit, in giga- or tera-units a second.
struct Rate {
  Rate(int64_t amount, double microseconds, double peakPerSecond, double unit)
      : achieved(microseconds > 0 ? 1e6 * amount / microseconds / unit : 0),
        peak(peakPerSecond / unit) {}

  double achieved;
  double peak;
};

Rate bandwidthOf(const atlas_kernel_info &kernel) {
  return {kernel.bytes, kernel.microseconds, kernel.peak_bytes_per_second, 1e9};
}

Rate arithmeticOf(const atlas_kernel_info &kernel) {
  return {kernel.flops, kernel.microseconds, kernel.peak_flops_per_second,
          1e12};
}

//===----------------------------------------------------------------------===//
// Text
//===----------------------------------------------------------------------===//

std::string rateCells(Rate rate, int decimals) {
  std::string limit = rate.peak > 0
                          ? format("%3.0f%% of %-4.0f",
                                   100 * rate.achieved / rate.peak, rate.peak)
                          : "";
  return format("%9.*f %-12s", decimals, rate.achieved, limit.c_str());
}

/// The first few; JSON has them all.
std::string nodeList(const atlas_kernel_info &kernel) {
  constexpr size_t shown = 4;
  std::string text;
  for (size_t i = 0; i < std::min(kernel.node_count, shown); ++i)
    text += concat(i == 0 ? "" : ", ", kernel.nodes[i]);
  if (kernel.node_count > shown)
    text += concat(" and ", kernel.node_count - shown, " more");
  return text;
}

std::string memberTable(std::span<const atlas_member_counters> members) {
  if (members.empty())
    return "";
  constexpr double mega = 1e-6;
  const char *heading = "%4s  %-8s %9s %10s %11s %10s %12s\n";
  std::string table = format(heading, "rank", "device", "last rows", "last us",
                             "weights MB", "memory MB", "all sent MB");
  std::array<double, 3> totals{};
  for (size_t rank = 0; const atlas_member_counters &member : members) {
    std::array<double, 3> sizes{
        mega * static_cast<double>(member.weight_bytes),
        mega * static_cast<double>(member.context.peak_memory_bytes),
        mega * static_cast<double>(member.sent_bytes)};
    std::ranges::transform(totals, sizes, totals.begin(), std::plus());
    table += format("%4zu  %-8s %9ld %10.1f %11.1f %10.1f %12.1f\n", rank++,
                    member.device, member.last_rows, member.last_seconds / mega,
                    sizes[0], sizes[1], sizes[2]);
  }
  return table + format("%-35s %11.1f %10.1f %12.1f\n", " all", totals[0],
                        totals[1], totals[2]);
}

std::string profileTable(Kernels kernels) {
  double total = 0;
  int width = std::strlen("kernel");
  for (const atlas_kernel_info &kernel : kernels) {
    total += kernel.microseconds;
    width = std::max<int>(width, std::strlen(kernel.name));
  }
  std::string table =
      format("%4s  %-*s %10s %6s %9s %-12s %9s %-12s  %s\n", "#", width,
             "kernel", "us", "share", "GB/s", "", "TFLOP/s", "", "nodes");
  for (size_t i = 0; i < kernels.size(); ++i) {
    const atlas_kernel_info &kernel = kernels[i];
    table += format(
        "%4zu  %-*s %10.2f %5.1f%% %s %s  %s\n", i, width, kernel.name,
        kernel.microseconds, total > 0 ? 100 * kernel.microseconds / total : 0,
        rateCells(bandwidthOf(kernel), 1).c_str(),
        rateCells(arithmeticOf(kernel), 3).c_str(), nodeList(kernel).c_str());
  }
  return table + format("%4s  %-*s %10.2f  (each alone, with warm caches)\n",
                        "", width, "sum", total);
}

//===----------------------------------------------------------------------===//
// JSON
//===----------------------------------------------------------------------===//

std::string limit(Rate rate) {
  return rate.peak > 0 ? json::number(rate.peak) : "null";
}

std::string memberAsJson(const atlas_member_counters &member) {
  return json::object(
      {{"device", json::string(member.device)},
       {"last_rows", concat(member.last_rows)},
       {"last_us", json::number(member.last_seconds * 1e6)},
       {"weight_bytes", concat(member.weight_bytes)},
       {"peak_memory_bytes", concat(member.context.peak_memory_bytes)},
       {"runs", concat(member.context.runs)},
       {"messages", concat(member.messages)},
       {"sent_bytes", concat(member.sent_bytes)}});
}

std::string kernelAsJson(const atlas_kernel_info &kernel) {
  return json::object(
      {{"name", json::string(kernel.name)},
       {"time_us", json::number(kernel.microseconds)},
       {"bytes", concat(kernel.bytes)},
       {"flops", concat(kernel.flops)},
       {"gb_per_s", json::number(bandwidthOf(kernel).achieved)},
       {"peak_gb_per_s", limit(bandwidthOf(kernel))},
       {"tflop_per_s", json::number(arithmeticOf(kernel).achieved)},
       {"peak_tflop_per_s", limit(arithmeticOf(kernel))},
       {"nodes", json::array(std::span(kernel.nodes, kernel.node_count),
                             json::string)}});
}

} // namespace

std::string reportAsText(const atlas_model_info &model,
                         const Measurements &measured) {
  size_t launches = measured.latency.launches;
  return concat(measured.profile ? profileTable(measured.profile->kernels())
                                 : "",
                memberTable(measured.members),
                format("%.2f", measured.latency.microseconds), " us a run, ",
                launches, launches == 1 ? " kernel" : " kernels", ", on ",
                model.device, " (", model.device_name, "), variant ",
                model.variant, model.jit ? ", compiled on load\n" : "\n");
}

std::string reportAsJson(const atlas_model_info &model,
                         const Measurements &measured) {
  json::Members members = {
      {"device", json::string(model.device)},
      {"device_name", json::string(model.device_name)},
      {"variant", json::string(model.variant)},
      {"jit", model.jit ? "true" : "false"},
      {"kernels", concat(measured.latency.launches)},
      {"latency_us", json::number(measured.latency.microseconds)}};
  if (measured.profile)
    members.emplace_back(
        "profile", json::array(measured.profile->kernels(), kernelAsJson));
  if (!measured.members.empty())
    members.emplace_back("members",
                         json::array(measured.members, memberAsJson));
  return json::object(members) + "\n";
}

} // namespace atlas::run
