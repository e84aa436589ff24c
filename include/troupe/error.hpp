#pragma once

#include <cstdint>
#include <exception>
#include <stdexcept>
#include <string>
#include <string_view>
#include <utility>

namespace troupe {

/// What kind of thing went wrong. Later releases may add codes.
enum class ErrorCode : std::uint8_t {
  invalid_argument,   ///< An input, an option or a call does not fit the model or the API.
  invalid_model,      ///< A model file or a graph is malformed.
  unsupported,        ///< The model is valid, but needs something Troupe lacks.
  out_of_memory,      ///< An allocation could not be met.
  io,                 ///< A file could not be read or written.
  cancelled,          ///< `Pending::cancel` stopped the request.
  deadline_exceeded,  ///< The request's deadline passed.
  shut_down,          ///< The runtime was destroyed, or was left behind by a `fork`.
  internal,           ///< A fault in Troupe or in a library that it uses.
  no_device,          ///< The device does not exist here, or its driver or libraries are missing.
  device_lost,        ///< The device has failed, and cannot be used again by this process.
  /// A custom operator, a monitor or a stage broke its contract, or threw something other than an
  /// `Error`, which keeps its own code.
  custom_failed,
  not_finite,   ///< `check_finite` found NaN or an infinity.
  overloaded,   ///< A pipeline or a model had no room, and refused the item, request or stream.
  dropped,      ///< A pipeline dropped the item, for a newer one or for want of a partner.
  no_worker,    ///< A worker cannot be reached or will not serve, or none is left.
  worker_lost,  ///< A worker was lost with the request, which was not run again.
  state_lost,   ///< The stream's state was lost with a worker. Its next request starts afresh.
};

/// As it is spelt above.
std::string_view to_string(ErrorCode code) noexcept;

/// The exception that Troupe throws. `what()` says where, what was found and what is accepted.
class Error : public std::runtime_error {
 public:
  Error(ErrorCode code, const std::string& message, std::exception_ptr cause = {})
      : std::runtime_error(message), code_(code), cause_(std::move(cause)) {}

  ErrorCode code() const noexcept { return code_; }
  /// The exception of another type that led to this one, such as what the application's own stage
  /// threw. It is null if there was none, or if it was thrown on a worker.
  const std::exception_ptr& cause() const noexcept { return cause_; }

 private:
  ErrorCode code_;
  std::exception_ptr cause_;
};

}  // namespace troupe
