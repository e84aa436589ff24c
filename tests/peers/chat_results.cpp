// Answers each line of JSON that chat_results.py writes with what a chat template makes of it.

#include <iostream>
#include <nlohmann/json.hpp>
#include <troupe/chat.hpp>

namespace {

using Json = nlohmann::ordered_json;

Json answer(const std::filesystem::path& folder, const Json& question) try {
  std::vector<troupe::ChatMessage> messages;
  for (Json message : question.at("messages")) {
    messages.push_back({message.at("role"), message.at("content")});
    message.erase("role");
    message.erase("content");
    messages.back().extra = message.dump();
  }
  const troupe::RenderedChat chat = troupe::ChatTemplate(folder).render(
      messages, {question.at("add_generation_prompt"), question.at("variables").dump()});
  if (!exists(folder / "tokenizer.json")) return {{"text", chat.text}};
  return {{"text", chat.text}, {"ids", chat.encode(troupe::Tokenizer(folder))}};
} catch (const troupe::Error& error) {
  return {{"error", error.what()}};
}

}  // namespace

int main(int argc, char** argv) try {
  for (std::string line; std::getline(std::cin, line);)
    std::cout << answer(argc == 2 ? argv[1] : "", Json::parse(line)) << '\n';
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
