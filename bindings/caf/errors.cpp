#include "bindings/caf/errors.hpp"

namespace troupe {
namespace {

/// To CAF the code 0 means success, so Troupe's are shifted.
constexpr std::uint8_t first_code = 1;

}  // namespace

caf::error make_error(ErrorCode code) {
  return {static_cast<std::uint8_t>(first_code + static_cast<std::uint8_t>(code)),
          bindings::error_category};
}

caf::error make_error(const Error& error) {
  caf::error made = make_error(error.code());
  made.context() = caf::make_message(std::string(error.what()));
  return made;
}

std::optional<Error> error_of(const caf::error& error) {
  if (!error || error.category() != bindings::error_category) return std::nullopt;
  const caf::message& context = error.context();
  return Error(static_cast<ErrorCode>(error.code() - first_code),
               context.match_elements<std::string>() ? context.get_as<std::string>(0) : "");
}

caf::error bindings::current_caf_error() {
  try {
    throw;
  } catch (const Error& error) {
    return make_error(error);
  } catch (const std::bad_alloc&) {
    return make_error(Error(ErrorCode::out_of_memory, "there is not enough memory"));
  } catch (const std::exception& error) {
    return make_error(Error(ErrorCode::internal, error.what()));
  }
}

}  // namespace troupe
