#pragma once

#include <charconv>
#include <string_view>
#include <system_error>

namespace troupe {

/// `std::from_chars`, except that it skips a leading "+" and must use up the text.
template <class Number>
std::errc parse_number(std::string_view text, Number& number) {
  if (text.starts_with('+') && !text.starts_with("+-")) text.remove_prefix(1);
  const auto [end, error] = std::from_chars(text.begin(), text.end(), number);
  return error == std::errc() && end != text.end() ? std::errc::invalid_argument : error;
}

}  // namespace troupe
