"""OpenAI's API, through its own client."""

import base64
import json

import numpy as np
import openai
import pytest

import troupe
from models import doubling, write_language_model
from server import Server, refusal, saved
from troupe import ops

TABLE = np.random.default_rng(3).normal(size=(8, 5)).astype(np.float32)
HELLO = [{"role": "user", "content": "d"}]


def write_embedder(folder, pooling=None):
    """A token's vector is its row of TABLE. It has the language model's tokens."""
    folder.mkdir()
    write_language_model(folder)
    graph = troupe.Graph()
    ids = graph.input("input_ids", "int32", [None, None])
    mask = graph.input("attention_mask", "int64", [None, None]).astype("float32")
    graph.output("last_hidden_state", ops.Gather(graph.constant(TABLE), ids) * mask[..., None])
    graph.save(folder / "model.onnx")
    (folder / "sentence_bert_config.json").write_text('{"max_seq_length": 6}')
    if pooling:
        kinds = ["Transformer", "Pooling"]
        modules = [
            {"type": f"sentence_transformers.models.{kind}", "path": "pool"} for kind in kinds
        ]
        (folder / "modules.json").write_text(json.dumps(modules))
        (folder / "pool").mkdir()
        (folder / "pool/config.json").write_text(json.dumps({f"pooling_mode_{pooling}": True}))
    return folder


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return write_language_model(tmp_path_factory.mktemp("chat"))


@pytest.fixture(scope="module")
def local(folder):
    return troupe.Generator(folder)


@pytest.fixture(scope="module")
def server(folder, tmp_path_factory):
    others = tmp_path_factory.mktemp("others")
    models = [
        f"chat={folder}",
        f"embed={write_embedder(others / 'embed')}",
        saved(doubling(), others, "double"),
    ]
    with Server(*models) as running:
        yield running
    assert "secret" not in running.log


@pytest.fixture
def client(server):
    return server.openai()


def test_models(client):
    assert [model.id for model in client.models.list()] == ["chat", "embed"]
    assert client.models.retrieve("chat").owned_by == "troupe"
    with pytest.raises(openai.NotFoundError) as caught:
        client.chat.completions.create(model="chit", messages=HELLO)
    assert caught.value.code == "model_not_found" and "chat" in caught.value.message


SAMPLINGS = [
    {},
    {"stop": ["a", " "]},
    {"temperature": 1.5, "seed": 4},
    {"temperature": 1, "top_p": 0.8, "seed": 5, "presence_penalty": 0.5, "frequency_penalty": 0.25},
]


@pytest.mark.parametrize("options", SAMPLINGS)
def test_a_chat_whole_or_streamed_equals_a_local_one(client, local, options):
    expected = local.chat("dc", max_tokens=40, **options).result()
    reason = "length" if expected.reason == "length" else "stop"
    request = {"model": "chat", "max_completion_tokens": 40, **options}
    request["messages"] = [
        {"role": "developer", "content": "d"},
        {"role": "user", "content": [{"type": "text", "text": "c"}]},
    ]

    whole = client.chat.completions.create(**request)
    choice = whole.choices[0]
    assert (choice.message.role, choice.message.content, choice.finish_reason) == (
        "assistant",
        expected.text,
        reason,
    )
    assert (whole.usage.prompt_tokens, whole.usage.total_tokens) == (2, 2 + len(expected.token_ids))

    *chunks, last = client.chat.completions.create(
        **request, stream=True, stream_options={"include_usage": True}
    )
    assert "".join(each.choices[0].delta.content or "" for each in chunks) == expected.text
    assert (chunks[0].choices[0].delta.role, chunks[-1].choices[0].finish_reason) == (
        "assistant",
        reason,
    )
    assert (last.choices, last.usage.completion_tokens) == ([], len(expected.token_ids))


@pytest.mark.parametrize("streams", [False, True])
@pytest.mark.parametrize("prompts", [["d", "ab"], [[3], [0, 1]]])
def test_plain_completions_of_several_prompts(client, local, prompts, streams):
    answer = client.completions.create(
        model="chat", prompt=prompts, n=2, temperature=1, seed=9, stream=streams
    )
    texts = [""] * 4
    for part in answer if streams else [answer]:
        for choice in part.choices:
            texts[choice.index] += choice.text
    assert texts == [
        local.complete(prompt, max_tokens=16, temperature=1, seed=seed).result().text
        for prompt in ("d", "ab")
        for seed in (9, 10)
    ]


def test_log_probabilities_and_biases(client, local):
    scores = local.chat("d", max_tokens=2, log_probabilities=2).result().scores
    chat = client.chat.completions.create(
        model="chat", messages=HELLO, max_tokens=2, logprobs=True, top_logprobs=2
    )
    tokens = chat.choices[0].logprobs.content
    assert [(each.token, each.bytes, each.logprob) for each in tokens] == [
        ("d", [100], scores[0].chosen.log_probability),
        (" ", [32], scores[1].chosen.log_probability),
    ]
    assert [each.logprob for each in tokens[0].top_logprobs] == [
        each.log_probability for each in scores[0].likeliest
    ]
    plain = (
        client.completions.create(model="chat", prompt="d", max_tokens=2, logprobs=1)
        .choices[0]
        .logprobs
    )
    assert (plain.tokens, plain.text_offset, list(plain.top_logprobs[1])) == (
        ["d", " "],
        [0, 1],
        [" "],
    )
    biased = client.completions.create(
        model="chat", prompt="d", max_tokens=3, logit_bias={"1": 100}
    )
    assert biased.choices[0].text == "bbb"


def test_an_answer_can_be_sent_back_as_it_came(client):
    first = (
        client.chat.completions.create(model="chat", messages=HELLO, max_tokens=1)
        .choices[0]
        .message
    )
    messages = [*HELLO, first, first.model_dump()]
    assert (
        client.chat.completions.create(
            model="chat", messages=messages, max_tokens=1
        ).usage.prompt_tokens
        == 3
    )


def test_one_keys_prefixes_are_never_used_for_another(server):
    def cached(key, **options):
        answer = server.openai(key).completions.create(
            model="chat", prompt="abcd" * 20, max_tokens=1, **options
        )
        return answer.usage.prompt_tokens_details.cached_tokens

    assert [cached("one"), cached("one"), cached("two"), cached("one", user="x")] == [0, 79, 0, 0]
    assert server.metric("troupe_tokens_total", model="chat", kind="cached") >= 79


@pytest.mark.parametrize("streams", [False, True])
def test_a_client_that_goes_cancels_its_replies(server, streams):
    cancelled = server.metric("troupe_requests_total", status="499")
    connection = server.send(
        "/v1/chat/completions", {"model": "chat", "messages": HELLO, "n": 3, "stream": streams}
    )
    server.await_in_flight(3)
    connection.close()
    server.await_in_flight(0)
    assert server.metric("troupe_requests_total", status="499") == cancelled + 1
    assert server.metric("troupe_requests_waiting") == 0


def test_an_error_in_a_stream_reaches_the_client(folder):
    with (
        Server(f"chat={folder}", "--timeout=0.2") as server,
        pytest.raises(openai.APIError, match="deadline"),
    ):
        list(server.openai().chat.completions.create(model="chat", messages=HELLO, stream=True))


def test_a_swap_lets_a_reply_end_on_the_model_that_began_it(tmp_path):
    (tmp_path / "chat").mkdir()
    chat, embed = (
        write_language_model(tmp_path / "chat"),
        write_embedder(tmp_path / "embed", "cls_token"),
    )
    with Server(f"chat={chat}", f"embed={embed}") as server:
        client = server.openai()
        chunks = client.completions.create(model="chat", prompt="a", max_tokens=3000, stream=True)
        tokenizer = (chat / "tokenizer.json").read_text()
        (chat / "tokenizer.json").write_text(tokenizer.replace('"a": 0', '"z": 0'))
        assert server.reload() == 'note: swapped model "chat"\n'
        assert "".join(each.choices[0].text for each in chunks) == "a" * 3000
        assert (
            client.completions.create(model="chat", prompt="z", max_tokens=2).choices[0].text
            == "zz"
        )
        (embed / "pool/config.json").write_text('{"pooling_mode": "lasttoken"}')
        assert server.reload() == 'note: swapped model "embed"\n'
        assert (
            client.embeddings.create(model="embed", input="ab").data[0].embedding
            == TABLE[1].tolist()
        )


def test_text_cannot_break_an_event_stream(tmp_path):
    write_language_model(tmp_path)
    tokenizer = json.loads((tmp_path / "tokenizer.json").read_text())
    tokenizer["model"]["vocab"]["ĊĊdata:Ġ[DONE]ĊĊ"] = tokenizer["model"]["vocab"].pop("a")
    (tmp_path / "tokenizer.json").write_text(json.dumps(tokenizer))
    with Server(f"chat={tmp_path}") as server:
        chunks = server.openai().completions.create(
            model="chat", prompt=[0], max_tokens=2, stream=True
        )
        assert "".join(each.choices[0].text for each in chunks) == "\n\ndata: [DONE]\n\n" * 2


@pytest.mark.parametrize(
    ("options", "parameter"),
    [
        ({"tools": [{"type": "function", "function": {"name": "secret"}}]}, "tools"),
        ({"response_format": {"type": "json_object"}}, "response_format"),
        ({"reasoning_effort": "high"}, "reasoning_effort"),
        ({"extra_body": {"temprature": 1}}, "temprature"),
        ({"temperature": 3}, "temperature"),
        ({"max_tokens": 0}, "max_tokens"),
        ({"logit_bias": {"8": 1}}, "logit_bias"),
        ({"stream_options": {"include_usage": True}}, "stream_options"),
        ({"messages": []}, "messages"),
        ({"messages": [{"role": "tool", "content": "secret"}]}, "messages[0].role"),
        (
            {"messages": [{"role": "user", "content": [{"type": "image_url"}]}]},
            "messages[0].content[0].type",
        ),
        ({"model": "embed"}, "model"),
        ({"model": "double"}, "model"),
    ],
)
def test_what_is_not_honoured_is_an_error(client, options, parameter):
    with pytest.raises(openai.BadRequestError) as caught:
        client.chat.completions.create(
            **{"model": "chat", "messages": HELLO, "max_tokens": 1, **options}
        )
    assert caught.value.param == parameter


def test_embeddings_as_floats_and_in_base64(client):
    means = [TABLE[ids].mean(axis=0) for ids in ([0, 1], [3], [2, 4, 5])]
    expected = [mean / np.linalg.norm(mean) for mean in means]
    request = {"model": "embed", "input": ["ab", "d", "cé"]}
    usual = client.embeddings.create(**request, dimensions=5)
    assert (usual.usage.prompt_tokens, [each.index for each in usual.data]) == (6, [0, 1, 2])
    vectors = np.array([each.embedding for each in usual.data], np.float32)
    np.testing.assert_allclose(vectors, expected, atol=1e-6)
    plain = client.embeddings.create(**request, encoding_format="float").data
    assert np.array_equal(np.array([each.embedding for each in plain], np.float32), vectors)
    coded = client.embeddings.create(model="embed", input="ab", encoding_format="base64").data
    assert base64.b64decode(coded[0].embedding) == vectors[0].tobytes()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"input": ["a", "abcdabc"]}, "input 1: .*7 tokens, but the model takes from 1 to 6"),
        ({"input": "a" * 100_000}, "too long"),
        ({"input": [[1, 2]]}, "not token ids"),
        ({"input": ["a"] * 2049}, "at most 2048"),
        ({"input": "a", "dimensions": 4}, "only as 5"),
    ],
)
def test_a_text_that_does_not_fit_is_not_cut_short(client, options, message):
    with pytest.raises(openai.BadRequestError, match=message):
        client.embeddings.create(model="embed", **options)


@pytest.mark.parametrize("batch", [1, 8])
def test_the_folder_says_how_to_pool(tmp_path, batch):
    poolings = {
        "cls_token": lambda rows: rows[0],
        "lasttoken": lambda rows: rows[-1],
        "mean_tokens": lambda rows: rows.mean(0),
    }
    models = [f"{name}={write_embedder(tmp_path / name, name)}" for name in poolings]
    texts = ["abcd"[: 1 + n % 4] for n in range(50)]
    with Server(*models, f"--max-batch={batch}") as server:
        for name, pool in poolings.items():
            vectors = [
                each.embedding
                for each in server.openai().embeddings.create(model=name, input=texts).data
            ]
            np.testing.assert_allclose(
                vectors, [pool(TABLE[: len(text)]) for text in texts], atol=1e-6
            )
    assert (
        "the pooling must be one of"
        in refusal(f"a={write_embedder(tmp_path / 'a', 'max_tokens')}")[1]
    )


def test_a_folder_that_asks_for_lower_case_is_served_if_its_tokeniser_gives_it(tmp_path):
    folder = write_embedder(tmp_path / "embed", "lasttoken")
    (folder / "sentence_bert_config.json").write_text('{"do_lower_case": true}')
    assert "needs a Lowercase normalizer" in refusal(f"embed={folder}")[1]
    tokenizer = json.loads((folder / "tokenizer.json").read_text())
    tokenizer["normalizer"] = {"type": "Lowercase"}
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))
    with Server(f"embed={folder}") as server:
        answer = server.openai().embeddings.create(model="embed", input="AB")
        assert answer.data[0].embedding == TABLE[1].tolist()
