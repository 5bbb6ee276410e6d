/* Runs the stored artifact through the API, as a C99 program would. */

#include <atlas/runtime.h>
#include <stdio.h>

int main(int argc, char **argv) {
  const int64_t shape[] = {2};
  const float x[] = {1, 2};
  float y[] = {0, 0};
  atlas_tensor input = {x, ATLAS_HOST_MEMORY, ATLAS_FLOAT32, 1, shape};
  atlas_buffer output = {y, ATLAS_HOST_MEMORY, sizeof y};
  atlas_model *model = NULL;
  atlas_context *context = NULL;

  atlas_status *status = atlas_model_load_file(argv[argc - 1], "cpu", &model);
  if (!status)
    status = atlas_context_create(model, &context);
  if (!status)
    status = atlas_context_run(context, &input, 1, &output, 1);
  printf("%g %g %s\n", y[0], y[1], atlas_status_get_message(status));
  atlas_status_free(status);
  atlas_context_free(context);
  atlas_model_free(model);
  return y[0] == 11 && y[1] == 22 ? 0 : 1;
}
