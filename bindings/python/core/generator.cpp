#include "troupe/generator.hpp"

#include <nanobind/stl/pair.h>
#include <nanobind/stl/tuple.h>

#include <mutex>

#include "bindings/python/core/module.hpp"

namespace troupe::python {
namespace {

/// A role, a content, and a JSON object with the rest.
using Messages = std::vector<std::tuple<std::string, std::string, std::string>>;

/// A reply's text as it grows, so that the thread that decodes never needs the GIL.
class Transcript {
 public:
  Transcript() { next_.record(); }

  void append(std::string_view piece, bool is_last) {
    std::unique_lock lock(mutex_);
    text_ += piece;
    has_ended_ = is_last;
    const Event grown = std::exchange(next_, Event());
    next_.record();
    lock.unlock();
    grown.finish();
  }

  /// What follows so many bytes, where that ends, and when there will be more, if ever.
  std::tuple<std::string, std::size_t, std::optional<Event>> read(std::size_t start) {
    const std::scoped_lock lock(mutex_);
    return {text_.substr(start), text_.size(), has_ended_ ? std::nullopt : std::optional(next_)};
  }

 private:
  std::mutex mutex_;
  std::string text_;
  bool has_ended_ = false;
  Event next_;
};

struct ReplyHandle {
  Reply reply;
  std::shared_ptr<Transcript> transcript;
};

/// The application changes a copy, since it could keep the array.
auto to_logits_processor(const Reference& function) {
  return [function](std::span<const std::int64_t> tokens, std::span<float> logits) {
    with_gil([&] {
      const Any array =
          to_python(Tensor::of<float>({std::ssize(logits)}, logits), Access::writable);
      const nb::object result =
          call(function,
               to_python(Tensor::of<std::int64_t>({std::ssize(tokens)}, tokens), Access::writable),
               array);
      const Tensor changed = to_tensor(result.is_none() ? nb::handle(array) : nb::handle(result))
                                 .cast(DType::float32)
                                 .reshape({std::ssize(logits)})
                                 .contiguous();
      std::ranges::copy(changed.values<float>(), logits.begin());
    });
  };
}

GenerateOptions to_generate_options(const nb::dict& given) {
  GenerateOptions options;
  Reference logits_processor;
  Options(given)
      .read("max_tokens", options.max_tokens)
      .read("temperature", options.temperature)
      .read("top_k", options.top_k)
      .read("top_p", options.top_p)
      .read("min_p", options.min_p)
      .read("repetition_penalty", options.repetition_penalty)
      .read("presence_penalty", options.presence_penalty)
      .read("frequency_penalty", options.frequency_penalty)
      .read("logits_processor", logits_processor)
      .read("seed", options.seed)
      .read("stop", options.stop)
      .read("ignore_end_tokens", options.ignore_end_tokens)
      .read("log_probabilities", options.log_probabilities)
      .read("scope", options.scope)
      .read("deadline", options.deadline)
      .read("add_generation_prompt", options.chat.add_generation_prompt)
      .read("variables", options.chat.variables)
      .finish();
  if (logits_processor) options.logits_processor = to_logits_processor(logits_processor);
  return options;
}

/// `start(options)` is called without the GIL.
template <class Start>
ReplyHandle begin_reply(const nb::dict& given, const Start& start) {
  GenerateOptions options = to_generate_options(given);
  const auto transcript = std::make_shared<Transcript>();
  options.on_text = [transcript](std::string_view piece) { transcript->append(piece, false); };
  return without_gil([&] {
    const Reply reply = start(std::move(options));
    reply.then([transcript](const Reply&) { transcript->append({}, true); });
    return ReplyHandle{reply, transcript};
  });
}

std::vector<ChatMessage> to_chat(const Messages& messages) {
  std::vector<ChatMessage> chat;
  for (const auto& [role, content, extra] : messages) chat.push_back({role, content, extra});
  return chat;
}

Generator make_generator(const RuntimeHandle& runtime, const std::filesystem::path& folder,
                         const nb::dict& given) {
  Options options(given);
  GeneratorOptions generator{.compile = read_compile_options(options)};
  options.read("context_length", generator.context_length)
      .read("prompt_piece", generator.prompt_piece)
      .read("max_running", generator.max_running)
      .read("memory_limit", generator.memory_limit)
      .read("prefix_cache_limit", generator.prefix_cache_limit)
      .finish();
  return runtime.use([&](const Runtime& each) { return Generator(each, folder, generator); });
}

void bind_replies(nb::module_& module) {
  record<ScoredToken>(module, "ScoredToken",
                      "A token, and its log-probability by the model's own logits.")
      .def_ro("id", &ScoredToken::id)
      .def_ro("log_probability", &ScoredToken::log_probability);
  record<TokenScores>(module, "TokenScores", "The token that was chosen, and the likeliest ones.")
      .def_ro("chosen", &TokenScores::chosen)
      .def_ro("likeliest", &TokenScores::likeliest);
  record<Generated>(module, "Generated", "A whole reply.")
      .def_ro("text", &Generated::text)
      .def_prop_ro(
          "reason", [](const Generated& self) { return to_string(self.reason); },
          "One of end_token, stop_string and length.")
      .def_ro("token_ids", &Generated::token_ids)
      .def_ro("prompt_token_ids", &Generated::prompt_token_ids)
      .def_ro("scores", &Generated::scores)
      .def_ro("reused_tokens", &Generated::reused_tokens)
      .def("__str__", [](const Generated& self) { return self.text; });

  nb::class_<Event>(module, "Event")
      .def("wait", [](const Event& self) { interruptibly([&] { self.wait(); }); })
      .def("then", [](const Event& self, const nb::callable& function) {
        self.then([notify = as_notification(function)](const Event&) { notify(); });
      });
  nb::class_<ReplyHandle>(module, "Reply")
      .def("read",
           [](const ReplyHandle& self, std::size_t start) { return self.transcript->read(start); })
      .def("result",
           [](const ReplyHandle& self) { return interruptibly([&] { return self.reply.wait(); }); })
      .def("done",
           [](const ReplyHandle& self) { return without_gil([&] { return self.reply.done(); }); })
      .def("cancel", [](const ReplyHandle& self) { without_gil([&] { self.reply.cancel(); }); })
      .def("then", [](const ReplyHandle& self, const nb::callable& function) {
        const auto notify = as_notification(function);
        without_gil([&] { self.reply.then([notify](const Reply&) { notify(); }); });
      });
}

}  // namespace

void bind_generator(nb::module_& module) {
  bind_replies(module);
  nb::class_<Generator>(module, "Generator")
      .def_static("create", make_generator)
      .def("chat",
           [](const Generator& self, const Messages& messages, const nb::dict& given) {
             return begin_reply(given, [&](GenerateOptions options) {
               return self.chat(to_chat(messages), std::move(options));
             });
           })
      .def("complete",
           [](const Generator& self, const std::string& text, const nb::dict& given) {
             return begin_reply(given, [&](GenerateOptions options) {
               return self.complete(text, std::move(options));
             });
           })
      .def("generate",
           [](const Generator& self, std::vector<std::int64_t> ids, nb::handle encoder_inputs,
              const nb::dict& given) {
             const Prompt prompt{std::move(ids), to_values(encoder_inputs, {})};
             return begin_reply(given, [&](GenerateOptions options) {
               return self.generate(prompt, std::move(options));
             });
           })
      .def_prop_ro("tokenizer", &Generator::tokenizer, nb::rv_policy::copy)
      .def_prop_ro("model", &Generator::model, nb::rv_policy::copy)
      .def_prop_ro("context_length", &Generator::context_length);

  nb::class_<Conversation>(module, "Conversation")
      .def_static("create",
                  [](const Generator& generator, const Messages& messages) {
                    return Conversation(generator, to_chat(messages));
                  })
      .def("say",
           [](Conversation& self, const std::string& text, const nb::dict& given) {
             return begin_reply(given, [&](GenerateOptions options) {
               return self.say(text, std::move(options));
             });
           })
      .def("messages", [](const Conversation& self) {
        Messages messages;
        for (const auto& [role, content, extra] : self.messages())
          messages.emplace_back(role, content, extra);
        return messages;
      });
}

}  // namespace troupe::python
