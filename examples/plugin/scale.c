/* A plugin with one operator, example.Scale, which multiplies floats by its parameter `factor`.
 *
 *     cc -shared -fPIC -I PREFIX/include scale.c -o libscale.so
 *     troupe ops example.Scale --plugin libscale.so */

#include <stdlib.h>
#include <string.h>
#include <troupe/plugin.h>

static const char* infer_dtypes(void* factor, TroupeInference* types) {
  (void)factor;
  types->arguments[0].dtype = types->outputs[0].dtype = TROUPE_FLOAT32;
  return NULL;
}

static void scale(float factor, const TroupeTensor* source, const TroupeTensor* target) {
  const float* const from = source->data;
  float* const to = target->data;
  if (target->request == TROUPE_REQUEST_NULL) return;
  for (int64_t i = 0; i < target->size; ++i) {
    to[i] = (factor * from[i]) + (target->request == TROUPE_REQUEST_ADD ? to[i] : 0);
  }
}

static const char* forward(void* factor, TroupeCall* call) {
  scale(*(float*)factor, &call->arguments[0], &call->outputs[0]);
  return NULL;
}

static const char* backward(void* factor, TroupeCall* call) {
  scale(*(float*)factor, &call->output_gradients[0], &call->gradients[0]);
  return NULL;
}

static const char* describe(const TroupeParameter* parameters, size_t count,
                            TroupeProperties* properties) {
  float value = 1;
  for (size_t i = 0; i < count; ++i) {
    if (strcmp(parameters[i].name.data, "factor") != 0) return "its only parameter is factor";
    char* end = NULL;
    value = strtof(parameters[i].value.data, &end);
    if (end == parameters[i].value.data || *end != '\0') return "factor must be a number";
  }
  float* const factor = malloc(sizeof *factor);
  if (factor == NULL) return "out of memory";
  *factor = value;

  static const size_t only_the_output_gradient[] = {0};
  *properties = (TroupeProperties){.context = factor,
                                   .release = free,
                                   .description = "Multiplies by `factor`.",
                                   .backward_dependencies = only_the_output_gradient,
                                   .backward_dependency_count = 1,
                                   .infer_dtypes = infer_dtypes,
                                   .forward = forward,
                                   .backward = backward};
  return NULL;
}

static const TroupeOperator operators[] = {{"example.Scale", describe}};
TROUPE_PLUGIN(operators);
