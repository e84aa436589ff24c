/* Uses the parts of the ABI that the example plugin does not. test.Tally gives a 1 for each byte of
 * its strings. Its state counts those, and its object counts the calls. */

#include <stdlib.h>
#include <troupe/plugin.h>

static const char* infer_dtypes(void* context, TroupeInference* types) {
  (void)context;
  types->arguments[0].dtype = TROUPE_STRING;
  types->outputs[0].dtype = types->outputs[1].dtype = types->states[0].dtype = TROUPE_INT64;
  return NULL;
}

static const char* infer_shapes(void* context, TroupeInference* types) {
  (void)context;
  types->outputs[0].rank = 1;
  types->outputs[0].shape[0] = TROUPE_UNKNOWN;
  types->outputs[1].rank = types->states[0].rank = 0;
  return NULL;
}

static const char* create(void* context, int32_t device, const TroupeType* inputs, void** calls) {
  (void)context, (void)device, (void)inputs;
  *calls = calloc(1, sizeof(int64_t));
  return *calls == NULL ? "out of memory" : NULL;
}

static const char* tally(TroupeCall* call) {
  const TroupeText* const texts = call->arguments[0].data;
  int64_t bytes = 0;
  for (int64_t i = 0; i < call->arguments[0].size; ++i) bytes += (int64_t)texts[i].size;
  if (bytes == 0) return "there is nothing to count";
  const char* const failure = call->allocate(call, 0, 1, &bytes);
  if (failure != NULL) return failure;
  for (int64_t i = 0; i < bytes; ++i) ((int64_t*)call->outputs[0].data)[i] = 1;
  *(int64_t*)call->states[0].data += bytes;
  return NULL;
}

static const char* forward(void* calls, TroupeCall* call) {
  *(int64_t*)call->outputs[1].data = ++*(int64_t*)calls;
  call->finish_later(call);
  call->finish(call, tally(call));
  return NULL;
}

static const char* describe(const TroupeParameter* parameters, size_t count,
                            TroupeProperties* properties) {
  (void)parameters, (void)count;
  static const char* const arguments[] = {"text", NULL};
  static const char* const outputs[] = {"marks", "calls", NULL};
  static const char* const states[] = {"bytes", NULL};
  *properties = (TroupeProperties){.arguments = arguments,
                                   .outputs = outputs,
                                   .auxiliary_states = states,
                                   .flags = TROUPE_BLOCKS,
                                   .infer_dtypes = infer_dtypes,
                                   .infer_shapes = infer_shapes,
                                   .create = create,
                                   .destroy = free,
                                   .forward = forward};
  return NULL;
}

static const TroupeOperator operators[] = {{"test.Tally", describe}};
TROUPE_PLUGIN(operators);
