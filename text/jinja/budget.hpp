#pragma once

// A template comes with a model, and may be hostile. All that it does is paid for from a budget.

#include <cstddef>
#include <utility>

#include "text/refuse.hpp"

namespace troupe::jinja {

/// The template or its data is at fault.
template <class... Arguments>
[[noreturn]] void fault(fmt::format_string<Arguments...> format, Arguments&&... arguments) {
  text::refuse(ErrorCode::invalid_model, format, std::forward<Arguments>(arguments)...);
}

/// Jinja has it, and we do not.
[[noreturn]] inline void lack(std::string_view kind, std::string_view name) {
  text::refuse(ErrorCode::unsupported, "the {} \"{}\" is not supported", kind, name);
}

inline void require_within(std::size_t amount, std::size_t limit, std::string_view unit) {
  if (amount > limit)
    text::refuse(ErrorCode::invalid_argument, "it passes the limit of {} {}", limit, unit);
}

/// While one lasts, it pays for the work of its thread.
class Budget {
 public:
  /// A step takes some tens of nanoseconds, and of bytes.
  static constexpr std::size_t most_steps = 20'000'000;
  /// Of blocks, brackets and calls inside each other, and also of lists and mappings.
  static constexpr std::size_t most_depth = 200;
  static constexpr std::size_t most_characters = 1 << 23;

  Budget() : outer_(std::exchange(current, this)) {}
  Budget(const Budget&) = delete;
  Budget& operator=(const Budget&) = delete;
  ~Budget() { current = outer_; }

  static void spend(std::size_t steps = 1) {
    require_within(current->steps_ += steps, most_steps, "steps");
  }
  /// For reading or writing so many.
  static void spend_on_characters(std::size_t count) { spend(1 + count / 4); }

  /// Notes where in the template the work is, for errors.
  static void reach(int line) { current->line_ = line; }
  int line() const { return line_; }

  /// One more level of depth, while it lasts.
  struct Level {
    Level() { require_within(++current->depth_, most_depth, "levels of nesting"); }
    Level(const Level&) = delete;
    Level& operator=(const Level&) = delete;
    ~Level() { --current->depth_; }
  };

 private:
  static inline thread_local Budget* current = nullptr;

  Budget* const outer_;
  std::size_t steps_ = 0;
  std::size_t depth_ = 0;
  int line_ = 0;
};

}  // namespace troupe::jinja
