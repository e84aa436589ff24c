#pragma once

#include <filesystem>
#include <troupe/tensor.hpp>

namespace examples {

/// A JPEG or PNG file as uint8 [height, width, 3]: upright, and on white where it is transparent.
troupe::Tensor read_image(const std::filesystem::path& path);

}  // namespace examples
