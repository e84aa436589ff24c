#pragma once

#include <span>

#include "serving/http/message.hpp"

namespace troupe::serving {

/// A '%' that starts no escape stays as it is.
std::string percent_decoded(std::string_view text);
std::string to_base64(std::span<const std::byte> bytes);
/// SHA-256, in base64.
std::string digest_of(std::string_view text);
/// With U+FFFD for each byte that is part of no character.
std::string as_utf8(std::string_view text);

/// Undoes the request's Content-Encoding. Throws a `Refusal` if that makes it longer than `limit`.
void decompress(HttpRequest& request, std::size_t limit);

}  // namespace troupe::serving
