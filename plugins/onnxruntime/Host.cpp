//===- Host.cpp - The ONNX Runtime that loaded the plugin -----------------===//

#include "plugins/onnxruntime/Host.h"

#include "atlas/runtime.hpp"

#include <charconv>

namespace atlas::ort {

/// The newest version that the plugin calls into.
constexpr uint32_t newestVersion = 24;
static_assert(ORT_API_VERSION >= newestVersion,
              "building needs the headers of ONNX Runtime 1.24 or later");

OrtStatus *Host::connect(const OrtApiBase &base) noexcept {
  // Asking GetApi for a version that the host lacks would print a complaint.
  release = base.GetVersionString();
  std::string_view minor = release.substr(release.find('.') + 1);
  std::from_chars(minor.data(), minor.data() + minor.size(), version);
  if (version < apiVersion)
    return base.GetApi(1)->CreateStatus(
        ORT_NOT_IMPLEMENTED, "ATLAS needs ONNX Runtime 1.23 or later");
  Ort::InitApi(base.GetApi(std::min(version, newestVersion)));
  return nullptr;
}

OrtStatus *currentFailure() noexcept {
  auto *create = Ort::GetApi().CreateStatus;
  try {
    throw;
  } catch (const Ort::Exception &error) {
    return create(error.GetOrtErrorCode(), error.what());
  } catch (const runtime::Error &error) {
    return create(error.code() == ATLAS_INVALID_ARGUMENT ? ORT_INVALID_ARGUMENT
                                                         : ORT_FAIL,
                  error.what());
  } catch (const std::bad_alloc &) {
    return create(ORT_FAIL, "out of memory");
  } catch (const std::exception &error) {
    return create(ORT_FAIL, error.what());
  } catch (...) {
    return create(ORT_FAIL, "an unknown exception");
  }
}

void log(const Ort::Logger &logger, OrtLoggingLevel level,
         const std::string &message, std::source_location where) {
  if (level >= logger.GetLoggingSeverityLevel())
    logger.LogMessage(level, where.file_name(), static_cast<int>(where.line()),
                      providerName, message.c_str());
}

} // namespace atlas::ort
