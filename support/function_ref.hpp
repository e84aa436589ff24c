#pragma once

#include <type_traits>
#include <utility>

namespace troupe {

template <class Signature>
class FunctionRef;

/// A borrowed callable. Unlike `std::function`, making one never allocates.
template <class Return, class... Args>
class FunctionRef<Return(Args...)> {
 public:
  template <class Callable>
    requires std::is_invocable_r_v<Return, const Callable&, Args...>
  FunctionRef(const Callable& callable) noexcept
      : callable_(static_cast<const void*>(&callable)),
        invoke_([](const void* self, Args... args) -> Return {
          return (*static_cast<const Callable*>(self))(std::forward<Args>(args)...);
        }) {}

  Return operator()(Args... args) const { return invoke_(callable_, std::forward<Args>(args)...); }

 private:
  const void* callable_;
  Return (*invoke_)(const void*, Args...);
};

}  // namespace troupe
