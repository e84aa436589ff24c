#pragma once

// Types and calls as "troupe/plugin.h" has them.

#include "troupe/custom.hpp"
#include "troupe/plugin.h"

namespace troupe::plugin {

TroupeType to_c(const Type& type);
/// Throws if it is no type.
Type from_c(const TroupeType& type);

inline std::int32_t cuda_index(Device device) { return device == Device() ? -1 : device.index; }

/// Throws the message that a function of a plugin's has returned, if there is one.
void check(const char* failure);

using Function = const char* (*)(void* self, TroupeCall* call);

/// How long an operator's lists of names are.
struct Counts {
  std::size_t arguments;
  std::size_t outputs;
  std::size_t states;
};

template <class Call>
void run(Function function, void* self, const Counts& counts, Call& call);

}  // namespace troupe::plugin
