#include "generation/text_stream.hpp"

#include <algorithm>

#include "text/refuse.hpp"
#include "text/unicode.hpp"

namespace troupe::generation {

TextStream::TextStream(Detokenizer detokenizer, std::vector<std::string> stops)
    : detokenizer_(std::move(detokenizer)), stops_(std::move(stops)) {
  constexpr std::size_t most_stops = 64;
  constexpr std::size_t longest = 1024;
  const auto is_faulty = [](const std::string& stop) {
    return stop.empty() || stop.size() > longest || text::valid_length(stop) < stop.size();
  };
  if (stops_.size() > most_stops || std::ranges::any_of(stops_, is_faulty)) {
    text::refuse(ErrorCode::invalid_argument,
                 "there may be {} stop strings, each with 1 to {} bytes of UTF-8", most_stops,
                 longest);
  }
}

std::string TextStream::release(const std::string& more, bool is_last) {
  if (has_stopped_) return "";
  held_ += more;
  std::size_t end = held_.size();
  for (const std::string& stop : stops_) end = std::min(end, held_.find(stop));
  has_stopped_ = end < held_.size();
  const auto may_begin_one = [&](std::size_t at) {
    return std::ranges::any_of(stops_, [&](const std::string& stop) {
      return stop.starts_with(std::string_view(held_).substr(at));
    });
  };
  for (std::size_t at = 0; at < end && !has_stopped_ && !is_last; ++at) {
    if (may_begin_one(at)) end = at;
  }
  std::string certain = held_.substr(0, end);
  held_.erase(0, end);
  return certain;
}

}  // namespace troupe::generation
