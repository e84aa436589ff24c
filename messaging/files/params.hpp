// MXNet's .params files.
#pragma once

#include "support/input_file.hpp"
#include "troupe/value.hpp"

namespace troupe {

/// How such a file starts.
inline constexpr std::string_view params_mark("\x12\x01\0\0\0\0\0\0", 8);

/// Those of a list with no names are "0", "1" and so on. A record that holds no array is left out.
NamedValues read_params(const InputFile& file);

DType dtype_of_mxnet(std::int64_t code);

}  // namespace troupe
