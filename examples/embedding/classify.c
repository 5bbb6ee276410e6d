/* Classifies one digit through the C API: classify MNIST.atlas */

#include "digits.h"

#include <atlas/runtime.h>
#include <stdio.h>

static atlas_status *classify(const atlas_model *model) {
  float image[Pixels] = {0};
  float probabilities[Classes];
  const int64_t shape[] = {1, Pixels};
  atlas_tensor input = {image, ATLAS_HOST_MEMORY, ATLAS_FLOAT32, 2, shape};
  atlas_buffer output = {probabilities, ATLAS_HOST_MEMORY,
                         sizeof probabilities};
  drawDigit(image, 1);

  /* A thread keeps its context for as long as it serves. */
  atlas_context *context = NULL;
  atlas_status *status = atlas_context_create(model, &context);
  if (!status)
    status = atlas_context_run(context, &input, 1, &output, 1);
  if (!status)
    printf("the digit is %d, on %s\n", likeliest(probabilities),
           atlas_model_get_info(model)->device);
  atlas_context_free(context);
  return status;
}

int main(int argc, char **argv) {
  if (argc != 2) {
    fputs("usage: classify MNIST.atlas\n", stderr);
    return 2;
  }
  atlas_model *model = NULL;
  atlas_status *status = atlas_model_load_file(argv[1], "auto", &model);
  if (!status)
    status = classify(model);
  atlas_model_free(model);
  if (!status)
    return 0;
  fprintf(stderr, "error: %s\n", atlas_status_get_message(status));
  atlas_status_free(status);
  return 1;
}
