#pragma once

#include <span>
#include <vector>

#include "graph/custom/binding.hpp"
#include "kernels/context.hpp"

namespace troupe::kernels {

/// The calls of one custom node, one at a time: it lays out the tensors for the application's code,
/// and collects what that wrote.
class CustomFiring {
 public:
  /// What it needs of whoever runs it.
  class Host {
   public:
    virtual bool is_stopped() const = 0;
    virtual Event finish_later() = 0;
    /// On an accelerator, makes the operator's stream wait for the context's commands so far.
    virtual void commit() = 0;

   protected:
    ~Host() = default;
  };

  /// `declared` has the types that the graph expects of the outputs.
  CustomFiring(const ops::CustomNode& node, std::size_t input_count, std::vector<Type> declared,
               const Context& context, Device device, Host& host);
  CustomFiring(const CustomFiring&) = delete;
  CustomFiring& operator=(const CustomFiring&) = delete;

  // A call takes these steps in order. If one throws, it goes straight to `release`.

  std::span<Value> inputs() { return inputs_; }
  /// `unread` lists the outputs that nothing needs. `stream` is null unless the call is to use that
  /// state in place of the model's.
  void prepare(std::span<const std::size_t> unread, ir::CustomStates* stream);
  /// Runs the operator, which may finish later.
  void call(void* stream);
  void collect();
  /// Lets go of the inputs, and gives a model its states back.
  void release() noexcept;
  std::span<Value> outputs() { return outputs_; }

  /// The outputs or the gradients, and then the states. Those not yet allocated are null.
  std::vector<Tensor> written() const;
  std::vector<ir::Fact> facts() const;

 private:
  friend class troupe::BackwardCall;
  friend class troupe::CustomCall;
  friend class troupe::Destination;
  friend class troupe::ForwardCall;

  bool has_known_types() const;
  void infer_types();
  void prepare_destination(std::size_t index, bool is_read);
  void prepare_states();
  /// Whether an input is there only for its type.
  bool is_outline(std::size_t input) const;
  /// A tensor with the same elements that nothing else can see.
  Tensor private_copy(Tensor tensor) const;

  /// These throw for an index that is not below `count`.
  const Value& input(std::size_t first, std::size_t index, std::size_t count,
                     std::string_view kind) const;
  Destination& destination(std::size_t first, std::size_t index, std::size_t count,
                           std::string_view kind);

  const ops::CustomNode& node_;
  const std::vector<Type> declared_;
  const Context& context_;
  const Device device_;
  Host& host_;
  const std::size_t written_count_;

  std::vector<Value> inputs_;
  std::vector<Value> outputs_;
  std::vector<Destination> destinations_;
  /// Of the call that is under way, if its node has state in a model.
  ir::CustomInstance* instance_ = nullptr;
  std::shared_ptr<CustomOperator> object_;
  void* stream_ = nullptr;
  ForwardCall forward_{*this};
  BackwardCall backward_{*this};

  /// The types of the last inputs, and those that the destinations then have.
  std::vector<Type> input_types_;
  std::vector<Type> destination_types_;
  bool is_inferred_ = false;
};

}  // namespace troupe::kernels
