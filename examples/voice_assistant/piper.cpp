#include "examples/voice_assistant/piper.hpp"

#include <espeak-ng/speak_lib.h>
#include <fmt/format.h>

#include <mutex>

#include "examples/common/hub.hpp"
#include "examples/common/json_file.hpp"

namespace examples {
namespace {

using PhonemeIds = std::map<std::string, std::vector<std::int64_t>>;

std::filesystem::path voice_file(const std::string& voice, const std::string& suffix) {
  if (voice.ends_with(".onnx")) return voice + suffix;
  std::string folders = voice;
  std::ranges::replace(folders, '-', '/');
  const std::string language = voice.substr(0, voice.find('_'));
  return fetch_from_hub("rhasspy/piper-voices",
                        fmt::format("{}/{}/{}.onnx{}", language, folders, voice, suffix));
}

/// In IPA, with a comma between clauses and a stop at the end.
std::string phonemes_of(const std::string& sentence) {
  // eSpeak NG keeps its state in globals.
  static std::mutex mutex;
  const std::scoped_lock lock(mutex);
  std::string phonemes;
  for (const void* rest = sentence.c_str(); rest != nullptr;) {
    const char* const clause = espeak_TextToPhonemes(&rest, espeakCHARS_UTF8, espeakPHONEMES_IPA);
    if (clause != nullptr && *clause != '\0')
      phonemes += fmt::format("{}{}", phonemes.empty() ? "" : ", ", clause);
  }
  return phonemes + (sentence.ends_with('?') ? '?' : '.');
}

/// The model wants a mark at each end, and a filler after each phoneme.
troupe::Item spell(const PhonemeIds& table, const troupe::Item& item) {
  const std::string phonemes = '^' + phonemes_of(item["sentence"].item<std::string>());
  std::vector<std::int64_t> ids;
  for (std::string character; const char byte : phonemes) {
    if ((byte & 0xC0) != 0x80) character.clear();
    if (const auto found = table.find(character += byte); found != table.end()) {
      ids.insert(ids.end(), found->second.begin(), found->second.end());
      ids.push_back(table.at("_").at(0));
    }
  }
  ids.push_back(table.at("$").at(0));
  return {{"input", troupe::Tensor::of<std::int64_t>({1, std::ssize(ids)}, ids)},
          {"input_lengths", troupe::Tensor::of<std::int64_t>({1}, {std::ssize(ids)})}};
}

}  // namespace

Piper::Piper(const std::string& voice) {
  const nlohmann::json config = read_json(voice_file(voice, ".json"));
  const std::string language = config.at("espeak").at("voice");
  if (espeak_Initialize(AUDIO_OUTPUT_SYNCHRONOUS, 0, nullptr, espeakINITIALIZE_DONT_EXIT) <= 0 ||
      espeak_SetVoiceByName(language.c_str()) != EE_OK) {
    throw std::runtime_error("eSpeak NG lacks the data for the language " + language);
  }
  rate = config.at("audio").at("sample_rate");
  const nlohmann::json& manner = config.at("inference");
  const std::vector<float> scales{manner.at("noise_scale"), manner.at("length_scale"),
                                  manner.at("noise_w")};
  const troupe::stages::Infer speak{
      .model = voice_file(voice, ""),
      .constants = {{"scales", troupe::Tensor::of<float>({3}, scales)}},
      .fields = {{"output", "samples"}}};
  stages = {{"spell", troupe::stages::Map{std::bind_front(
                          spell, config.at("phoneme_id_map").get<PhonemeIds>())}},
            {"speak", speak}};
}

}  // namespace examples
