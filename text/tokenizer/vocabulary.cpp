#include "text/tokenizer/vocabulary.hpp"

#include "text/refuse.hpp"

namespace troupe::text {

void Vocabulary::add(const std::string& token, std::int64_t id) {
  if (token.size() > longest_token) {
    refuse(ErrorCode::unsupported, "token {} has {} bytes, and the limit is {}", id, token.size(),
           longest_token);
  }
  if (id < 0) refuse(ErrorCode::invalid_model, "the token \"{}\" has the id {}", token, id);
  tokens_[id] = &ids_.insert_or_assign(token, id).first->first;
}

std::int64_t Vocabulary::required_id(std::string_view token, std::string_view role) const {
  const std::optional<std::int64_t> id = id_of(token);
  if (!id) refuse(ErrorCode::invalid_model, "{} \"{}\" is not in the vocabulary", role, token);
  return *id;
}

bool Vocabulary::spell_in_bytes(std::string_view bytes, Ids& ids) const {
  const std::size_t before = ids.size();
  for (const char byte : bytes) {
    const auto id = id_of(fmt::format("<0x{:02X}>", static_cast<unsigned char>(byte)));
    if (!id) {
      ids.resize(before);
      return false;
    }
    ids.push_back(*id);
  }
  return true;
}

}  // namespace troupe::text
