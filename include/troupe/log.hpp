#pragma once

#include <functional>
#include <string_view>

namespace troupe {

/// Has the process's warnings go to `handler`, which any thread may call. Without one they are
/// dropped, since Troupe prints nothing itself.
///
///     troupe::set_warning_handler([](std::string_view text) { std::cerr << text << '\n'; });
void set_warning_handler(std::function<void(std::string_view)> handler);

}  // namespace troupe
