// Runs a classifier of texts in ONNX Runtime, with its network in ATLAS:
//
//   classify_text PREFIX/lib/libatlas_onnxruntime.so MODEL.onnx TEXT...
//
// The model takes the strings `text`, and returns an int64 `label` for each.
// ONNX Runtime's profile, in the current folder, shows who ran which node.

#include <onnxruntime_cxx_api.h>

#include <cstdio>
#include <span>

static void classify(Ort::Env &env, const char *model,
                     std::span<char *> texts) {
  std::vector<Ort::ConstEpDevice> devices = env.GetEpDevices();
  std::erase_if(devices, [](Ort::ConstEpDevice device) {
    return device.EpName() != std::string("AtlasExecutionProvider");
  });
  Ort::SessionOptions options;
  std::unordered_map<std::string, std::string> settings{{"precision", "fp32"}};
  options.AppendExecutionProvider_V2(env, devices, settings);
  options.EnableProfiling("profile");
  Ort::Session session(env, model, options);

  auto count = static_cast<int64_t>(texts.size());
  Ort::Value input =
      Ort::Value::CreateTensor(Ort::AllocatorWithDefaultOptions(), &count, 1,
                               ONNX_TENSOR_ELEMENT_DATA_TYPE_STRING);
  input.FillStringTensor(texts.data(), texts.size());
  const char *inputName = "text", *outputName = "label";
  std::vector<Ort::Value> outputs =
      session.Run(Ort::RunOptions(), &inputName, &input, 1, &outputName, 1);
  for (size_t i = 0; i < texts.size(); ++i)
    std::printf("%ld %s\n", outputs[0].GetTensorData<int64_t>()[i], texts[i]);
}

int main(int argc, char **argv) {
  if (argc < 4) {
    std::fprintf(stderr, "usage: classify_text PLUGIN MODEL.onnx TEXT...\n");
    return 2;
  }
  try {
    Ort::Env env;
    env.RegisterExecutionProviderLibrary("AtlasExecutionProvider", argv[1]);
    classify(env, argv[2], {argv + 3, argv + argc});
    env.UnregisterExecutionProviderLibrary("AtlasExecutionProvider");
  } catch (const Ort::Exception &error) {
    std::fprintf(stderr, "classify_text: error: %s\n", error.what());
    return 1;
  }
}
