#pragma once

// The "model" of a tokenizer.json, which cuts a word into tokens.

#include <functional>

#include "text/tokenizer/settings.hpp"
#include "text/tokenizer/vocabulary.hpp"

namespace troupe::text {

/// Appends the tokens of a word that is not empty.
using WordEncoder = std::function<void(std::string_view word, Ids& ids)>;

/// Fills `vocabulary`, which the result goes on reading.
WordEncoder read_model(const Json& model, Vocabulary& vocabulary);

// These need a vocabulary that is filled.
WordEncoder read_byte_pairs(const Json& model, const Vocabulary& vocabulary);
WordEncoder read_unigram(const Json& model, const Vocabulary& vocabulary);

}  // namespace troupe::text
