#pragma once

#include <list>
#include <mutex>

#include "generation/decoding_loop.hpp"

namespace troupe::generation {

/// The states that ended requests have left, for later ones of the same scope to start from. When
/// it is full, the one that was used least lately goes. Threads may share it.
class PrefixCache {
 public:
  PrefixCache(const DecodingLoop& loop, std::size_t limit) : loop_(loop), limit_(limit) {}

  /// Whether it could hold the state after so many tokens.
  bool would_keep(const std::string& scope, std::size_t tokens) const;
  /// `state` is for the first of `tokens`.
  void keep(const std::string& scope, Ids tokens, DecoderState state);
  /// The state for the longest start of `tokens` that it can give, short of the last token.
  DecoderState find(const std::string& scope, const Ids& tokens);

  void forget(const std::string& scope);
  /// Says whether it held any.
  bool clear();

 private:
  struct Entry {
    std::string scope;
    Ids tokens;
    DecoderState state;
  };

  const DecodingLoop& loop_;
  const std::size_t limit_;
  std::mutex mutex_;
  /// The latest first.
  std::list<Entry> entries_;
};

}  // namespace troupe::generation
