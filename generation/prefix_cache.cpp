#include "generation/prefix_cache.hpp"

#include <algorithm>

namespace troupe::generation {
namespace {

/// A request looks through all of them.
constexpr std::size_t most_entries = 1024;

std::size_t common_length(const Ids& a, const Ids& b) {
  return std::ranges::mismatch(a, b).in1 - a.begin();
}

}  // namespace

bool PrefixCache::would_keep(const std::string& scope, std::size_t tokens) const {
  return !scope.empty() && loop_.resumes() && loop_.bytes_for(tokens) <= limit_;
}

void PrefixCache::keep(const std::string& scope, Ids tokens, DecoderState state) {
  if (!would_keep(scope, state.length)) return;
  tokens.resize(state.length);
  const std::scoped_lock lock(mutex_);
  // One that has little more than a start of these tokens is not worth its memory.
  entries_.remove_if([&](const Entry& entry) {
    return entry.scope == scope &&
           common_length(entry.tokens, tokens) >= entry.tokens.size() * 15 / 16;
  });
  entries_.push_front({scope, std::move(tokens), std::move(state)});
  std::size_t bytes = 0;
  std::size_t count = 0;
  const auto first_surplus = std::ranges::find_if(entries_, [&](const Entry& entry) {
    bytes += loop_.bytes_for(entry.state.length);
    return bytes > limit_ || ++count > most_entries;
  });
  entries_.erase(first_surplus, entries_.end());
}

DecoderState PrefixCache::find(const std::string& scope, const Ids& tokens) {
  const std::scoped_lock lock(mutex_);
  auto best = entries_.end();
  std::size_t longest = 0;
  for (auto entry = entries_.begin(); entry != entries_.end(); ++entry) {
    if (entry->scope != scope) continue;
    const std::size_t length = std::min(common_length(entry->tokens, tokens), tokens.size() - 1);
    if (length > longest && (length == entry->state.length || loop_.can_rewind()))
      std::tie(best, longest) = std::pair(entry, length);
  }
  if (longest == 0) return {};
  entries_.splice(entries_.begin(), entries_, best);
  return loop_.rewound(best->state, longest);
}

void PrefixCache::forget(const std::string& scope) {
  const std::scoped_lock lock(mutex_);
  entries_.remove_if([&](const Entry& entry) { return entry.scope == scope; });
}

bool PrefixCache::clear() {
  const std::scoped_lock lock(mutex_);
  return !std::exchange(entries_, {}).empty();
}

}  // namespace troupe::generation
