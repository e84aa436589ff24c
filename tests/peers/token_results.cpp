// Answers each line of JSON that token_results.py writes with what a tokeniser makes of it.

#include <iostream>
#include <nlohmann/json.hpp>
#include <troupe/tokenizer.hpp>

namespace {

nlohmann::json answer(const troupe::Tokenizer& tokenizer, const nlohmann::json& question) {
  const troupe::EncodeOptions options{.add_special_tokens = question.at("add_special_tokens"),
                                      .split_special_tokens = question.at("split_special_tokens")};
  const std::string text = question.at("text");
  const troupe::Encoding encoding =
      question.at("pair").is_null()
          ? tokenizer.encode(text, options)
          : tokenizer.encode_pair(text, question.at("pair").get<std::string>(), options);
  troupe::Detokenizer stream(tokenizer);
  std::string streamed;
  for (const std::int64_t id : encoding.ids) streamed += stream.push(id);
  return {{"ids", encoding.ids},
          {"type_ids", encoding.type_ids},
          {"attention_mask", encoding.attention_mask},
          {"decoded", tokenizer.decode(encoding.ids)},
          {"streamed", streamed + stream.flush()},
          {"noise", tokenizer.decode(question.at("noise").get<std::vector<std::int64_t>>(),
                                     {.skip_special_tokens = false})}};
}

}  // namespace

int main(int argc, char** argv) try {
  const troupe::Tokenizer tokenizer(argc == 2 ? argv[1] : "");
  for (std::string line; std::getline(std::cin, line);)
    std::cout << answer(tokenizer, nlohmann::json::parse(line)) << '\n';
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
