"""Text from a language model."""

from __future__ import annotations

import json
import threading
from collections import abc
from collections.abc import AsyncIterator, Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from typing import TYPE_CHECKING, Any

from troupe import _core
from troupe._model import Model
from troupe._options import GenerateOptions, GeneratorOptions, Path
from troupe._requests import Work, signal_from
from troupe._runtime import Runtime, default_runtime
from troupe._values import Inputs

if TYPE_CHECKING:
    from typing_extensions import Unpack

#: Each has a "role" and a "content", as in OpenAI's API.
Messages = Iterable[Mapping[str, Any]]


class Reply(Work[_core.Generated]):
    """A reply that may not have ended yet.

    `for` and `async for` give its text piece by piece, and leaving such a loop cancels it.
    `result()` and `await` give the whole.
    """

    def __init__(self, handle: _core.Reply, owner: object) -> None:
        super().__init__(handle, owner)
        self._handle = handle

    @property
    def text(self) -> str:
        """The text so far."""
        return self._handle.read(0)[0]

    def result(self, timeout: float | None = None) -> _core.Generated:
        if timeout is not None and not self.done():
            ended = threading.Event()
            self._handle.then(ended.set)
            if not ended.wait(timeout):
                raise TimeoutError(f"the reply has not ended within {timeout} s")
        return self._handle.result()

    def _pieces(self) -> abc.Generator[str | _core.Event, None, None]:
        """Text, or an event to wait for before asking again."""
        offset = 0
        try:
            while True:
                text, offset, more = self._handle.read(offset)
                if text:
                    yield text
                if more is None:
                    break
                yield more
        finally:
            self.cancel()
        self.result()

    def __iter__(self) -> Iterator[str]:
        with closing(self._pieces()) as pieces:
            for piece in pieces:
                if isinstance(piece, str):
                    yield piece
                else:
                    piece.wait()

    async def __aiter__(self) -> AsyncIterator[str]:
        with closing(self._pieces()) as pieces:
            for piece in pieces:
                if isinstance(piece, str):
                    yield piece
                else:
                    await signal_from(piece)

    def __repr__(self) -> str:
        return f"<troupe.Reply, {'ended' if self.done() else 'running'}: {self.text!r}>"


class Generator:
    """A language model with its tokeniser and its chat template, from an exporter's folder.

        for text in troupe.Generator("SmolLM2-135M-Instruct").chat("Why is the sky blue?"):
            print(text, end="")

    Any number of threads and tasks may use it at once, and their requests batch themselves.
    """

    def __init__(
        self, folder: Path, *, runtime: Runtime | None = None, **options: Unpack[GeneratorOptions]
    ) -> None:
        self.runtime = runtime or default_runtime()
        self._handle = _core.Generator.create(self.runtime._handle, folder, dict(options))
        self.tokenizer = self._handle.tokenizer
        self.context_length = self._handle.context_length
        #: The compiled loop, which also says where it runs, and takes more workers or fewer.
        self.model = Model(self._handle.model, self.runtime)

    def chat(self, messages: str | Messages, **options: Unpack[GenerateOptions]) -> Reply:
        """The assistant's answer. A string is one message of the user's."""
        if isinstance(messages, str):
            messages = [{"role": "user", "content": messages}]
        return Reply(self._handle.chat(_flatten(messages), _settings(options)), self)

    def complete(self, text: str, **options: Unpack[GenerateOptions]) -> Reply:
        """What follows this text, with no template. Special tokens in it count."""
        return Reply(self._handle.complete(text, _settings(options)), self)

    def generate(
        self,
        token_ids: Sequence[int],
        encoder_inputs: Inputs | None = None,
        **options: Unpack[GenerateOptions],
    ) -> Reply:
        """What follows these tokens. `encoder_inputs` are such as Whisper's "input_features"."""
        handle = self._handle.generate(token_ids, encoder_inputs or {}, _settings(options))
        return Reply(handle, self)


class Conversation:
    """A chat that remembers its messages, and computes each of them once."""

    def __init__(self, generator: Generator, messages: Messages = ()) -> None:
        self._generator = generator
        self._handle = _core.Conversation.create(generator._handle, _flatten(messages))
        self._turn = threading.Lock()

    def say(self, text: str, **options: Unpack[GenerateOptions]) -> Reply:
        """Adds a message of the user's. An answer that has not ended is cut short."""
        with self._turn:
            return Reply(self._handle.say(text, _settings(options)), self._generator)

    @property
    def messages(self) -> list[dict[str, Any]]:
        with self._turn:
            return [
                {"role": role, "content": content, **json.loads(extra or "{}")}
                for role, content, extra in self._handle.messages()
            ]


def _flatten(messages: Messages) -> list[tuple[str, str, str]]:
    flat = []
    for message in messages:
        extra = dict(message)
        role, content = extra.pop("role", None), extra.pop("content", None) or ""
        if not isinstance(role, str) or not isinstance(content, str):
            raise TypeError('a message needs a "role" and a "content" that are strings')
        flat.append((role, content, json.dumps(extra) if extra else ""))
    return flat


def _settings(options: GenerateOptions) -> dict[str, object]:
    settings = dict(options)
    if isinstance(stop := options.get("stop"), str):
        settings["stop"] = [stop]
    if (variables := options.get("variables")) is not None:
        settings["variables"] = json.dumps(dict(variables))
    return settings
