/* Custom operators in a shared library. A plugin needs only this header, and links to nothing of
 * Troupe's. It exports one object:
 *
 *     static const TroupeOperator operators[] = {{"example.Scale", describe_scale}};
 *     TROUPE_PLUGIN(operators);
 *
 * Everything means what its namesake in "troupe/custom.hpp" does. A function returns NULL if it
 * succeeds, or else a message, which is copied before that thread calls the plugin again. */

#ifndef TROUPE_PLUGIN_H
#define TROUPE_PLUGIN_H

/* NOLINTBEGIN(modernize-*, performance-enum-size, readability-identifier-naming): this is C. */

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Changes whenever the layout or the meaning of anything here does. */
#define TROUPE_PLUGIN_ABI 1

enum { TROUPE_MAX_RANK = 12 };
/* For a rank or a dimension. */
enum { TROUPE_UNKNOWN = -1 };

/* ONNX's numbers, which serve for the other dtypes too. 0 is one that is not known. */
enum {
  TROUPE_FLOAT32 = 1,
  TROUPE_UINT8 = 2,
  TROUPE_INT8 = 3,
  TROUPE_INT32 = 6,
  TROUPE_INT64 = 7,
  TROUPE_STRING = 8,
  TROUPE_BOOL = 9,
  TROUPE_FLOAT16 = 10,
  TROUPE_FLOAT64 = 11,
  TROUPE_BFLOAT16 = 16
};

enum { TROUPE_REQUEST_NULL, TROUPE_REQUEST_WRITE, TROUPE_REQUEST_INPLACE, TROUPE_REQUEST_ADD };

enum {
  TROUPE_BLOCKS = 1,
  TROUPE_HAS_EFFECTS = 2,
  TROUPE_RUNS_ON_CUDA = 4,
  TROUPE_NEEDS_NO_OUTPUT_GRADIENTS = 8
};

/* It is also followed by a zero byte. */
typedef struct TroupeText {
  const char* data;
  size_t size;
} TroupeText;

typedef struct TroupeParameter {
  TroupeText name;
  TroupeText value;
} TroupeParameter;

typedef struct TroupeType {
  int32_t dtype;
  int32_t rank;
  int64_t shape[TROUPE_MAX_RANK];
} TroupeType;

/* Contiguous. Strings can only be read, and each element is then a TroupeText. */
typedef struct TroupeTensor {
  TroupeType type;
  int64_t size;
  /* NULL for what is not a declared dependency, and for an output that is yet to be allocated. */
  void* data;
  /* Of an output or a gradient. */
  int32_t request;
} TroupeTensor;

/* Each array is as long as its list of names. */
typedef struct TroupeInference {
  TroupeType* arguments;
  TroupeType* outputs;
  TroupeType* states;
} TroupeInference;

/* It lasts until the call finishes. */
typedef struct TroupeCall TroupeCall;
struct TroupeCall {
  const TroupeTensor* arguments;
  const TroupeTensor* outputs;
  const TroupeTensor* states;
  /* Both are NULL in a forward call. */
  const TroupeTensor* output_gradients;
  const TroupeTensor* gradients;
  int32_t is_training;
  /* -1 on the CPU. */
  int32_t cuda_device;
  void* stream;

  /* Settles the shape of an output that inference left open, and sets its data. */
  const char* (*allocate)(TroupeCall* call, size_t output, int32_t rank, const int64_t* shape);
  int32_t (*is_stopped)(const TroupeCall* call);
  /* Keeps the call open until any thread calls `finish`, exactly once, with NULL or a message. If
   * the function that was given the call returns a message, the call has finished with that. */
  void (*finish_later)(TroupeCall* call);
  void (*finish)(TroupeCall* call, const char* failure);
};

/* It starts as zeros, and whatever is left so has its default. */
typedef struct TroupeProperties {
  /* Is given to the functions below, and to `release` once no node needs it. */
  void* context;
  void (*release)(void* context);

  /* These are copied at once. Each list of names ends with NULL. */
  const char* description;
  const char* const* arguments;
  const char* const* outputs;
  const char* const* auxiliary_states;
  const size_t* backward_dependencies;
  size_t backward_dependency_count;
  uint32_t flags;

  /* Either may be given inputs whose dtype or rank is not known. */
  const char* (*infer_dtypes)(void* context, TroupeInference* types);
  const char* (*infer_shapes)(void* context, TroupeInference* types);

  /* For an operator with state. `inputs` are the arguments and then the states. */
  const char* (*create)(void* context, int32_t cuda_device, const TroupeType* inputs,
                        void** object);
  void (*destroy)(void* object);

  /* `self` is the object if there is a `create`, or else the context. */
  const char* (*forward)(void* self, TroupeCall* call);
  const char* (*backward)(void* self, TroupeCall* call);
} TroupeProperties;

typedef struct TroupeOperator {
  const char* name;
  /* If it fails, nothing is released. */
  const char* (*describe)(const TroupeParameter* parameters, size_t count,
                          TroupeProperties* properties);
} TroupeOperator;

typedef struct TroupePlugin {
  /* The first member in every version. */
  uint32_t abi;
  const TroupeOperator* operators;
  size_t operator_count;
} TroupePlugin;

__attribute__((visibility("default"))) extern const TroupePlugin troupe_plugin;

/* Exports an array of operators. */
#define TROUPE_PLUGIN(operators)                                      \
  const TroupePlugin troupe_plugin = {TROUPE_PLUGIN_ABI, (operators), \
                                      sizeof(operators) / sizeof((operators)[0])}

#ifdef __cplusplus
}
#endif

/* NOLINTEND(modernize-*, performance-enum-size, readability-identifier-naming) */

#endif
