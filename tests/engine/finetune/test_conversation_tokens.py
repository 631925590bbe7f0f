"""What a model is shown of a conversation, and which of those tokens it is trained to write."""

import io
import sys
from datetime import date

import pytest
import transformers

from engine.data.dataset import fitted_to, tokenize
from engine.data.dialogue import Dialogue, Turn
from engine.data.loading import tokenizer_for
from engine.data.pairs import load_pairs
from engine.data.tokens import chat
from engine.data.tokens.answering import PairTokenizer
from engine.data.tokens.bpe import END_OF_TEXT, BpeTokenizer, Conventions
from engine.data.tokens.making import restore_tokenizer
from engine.errors import UserError
from engine.experiment.loaded import LoadedRun
from tests.engine.finetune.llama import TEMPLATE, chat_config, conversation, saved_llama, write_conversations
from tests.engine.test_pairs import by_category, reversing
from tests.helpers import assert_same_run, command, resume, train, write_preset

# Like Qwen 3's, it shows reasoning only in the last turn. It also asks for an answer with an open <think>.
REASONING = """\
{#- A {% generation %} tag in a comment is only a comment. -#}
{% if tools is not none %}{{ tools | tojson(separators=(',', ':')) }}{% endif %}
{% for m in messages %}<|open|>{{ m.role }}
{% if loop.last and m.reasoning_content %}<think>{{ m.reasoning_content }}</think>{% endif %}
{{ m.content }}{% for call in m.tool_calls %}{{ call.function | tojson }}{% endfor %}<|close|>
{% endfor %}
{% if add_generation_prompt %}<|open|>assistant
<think>{% endif %}"""
DATED = "{{ strftime_now('%d %b %Y') }}" + TEMPLATE
CALLS = {"tool_calls": [{"type": "function", "function": {"name": "look", "arguments": {"at": "<é>"}}}]}
TOOLS = [{"type": "function", "function": {"name": "look"}}]
USING_A_TOOL = (Turn("user", "sky"), Turn("assistant", "", tool_fields=CALLS), Turn("tool", "blue"))


def both_tokenizers(template=TEMPLATE):
    theirs = saved_llama(template=template)[1]
    conventions = Conventions(eos_token="<|close|>", chat_template=template)
    pieces = BpeTokenizer(theirs.backend_tokenizer.to_str(), True, True, conventions)
    return chat.ChatTokenizer(pieces, ["hi"]), theirs


def learned(tokenizer, *turns):
    pair = tokenizer.encode_pairs([Dialogue(turns)])
    return "".join(map(tokenizer.label, pair.stream[pair.is_answer].tolist()))


def test_tools_and_reasoning_go_to_a_template_that_takes_them():
    ours, theirs = both_tokenizers(REASONING)
    pair = ours.encode_pairs([Dialogue((*USING_A_TOOL, Turn("assistant", "It is blue.", "Hm.")), TOOLS)])
    messages = [{"role": turn.role, "content": turn.text, **turn.tool_fields} for turn in USING_A_TOOL]
    messages.append({"role": "assistant", "content": "It is blue.", "reasoning_content": "Hm."})
    assert pair.stream.tolist() == theirs.apply_chat_template(messages, tools=TOOLS)["input_ids"][:-1]
    call = '{"name": "look", "arguments": {"at": "<é>"}}'
    assert theirs.decode(pair.stream[pair.is_answer]) == f"{call}<|close|>Hm.</think>It is blue.<|close|>"


def test_any_other_template_refuses_tools_by_name_and_gets_the_reasoning_as_text():
    ours, _ = both_tokenizers()
    with pytest.raises(UserError, match="tool_calls"):
        learned(ours, *USING_A_TOOL, Turn("assistant", "blue"))
    with pytest.raises(UserError, match="a list of tools"):
        ours.encode_pairs([Dialogue.pair("sky", "blue")._replace(tools=TOOLS)])
    written = learned(ours, Turn("user", "sky"), Turn("assistant", "blue", "Hm."))
    assert written == " <think>\nHm.\n</think>\n\nblue<|close|>"


def test_a_masked_answer_is_read_and_not_learned():
    turns = (Turn("user", "a"), Turn("assistant", "no", is_masked=True), Turn("user", "b"))
    ours, _ = both_tokenizers()
    assert learned(ours, *turns, Turn("assistant", "yes")) == " yes<|close|>"
    assert learned(PairTokenizer(ours.inner, ["a"], False), *turns, Turn("assistant", "yes")) == "yes<end>"


def test_a_template_that_never_ends_an_earlier_answer_cannot_put_the_next_prompt_into_the_loss():
    ours, _ = both_tokenizers(TEMPLATE.replace("%}<|close|>", "%}{{ '<|close|>' if loop.last }}"))
    with pytest.raises(UserError, match="does not end one of its answers"):
        learned(ours, *Dialogue.pair("a", "b").turns, *Dialogue.pair("c", "d").turns)


@pytest.mark.parametrize("has_template", [True, False])
def test_text_that_spells_a_special_token_stays_text(has_template):
    ours, _ = both_tokenizers()
    ours = ours if has_template else PairTokenizer(ours.inner, ["a"], False)
    text = f"It ends with {'<|close|>' if has_template else END_OF_TEXT}, or so."
    pair, plain = (ours.encode_pairs([Dialogue.pair(each, each)]) for each in (text, "a"))
    assert ours.decode(pair.stream[pair.is_answer].tolist()).strip() == text
    assert (pair.stream == ours.boundary).sum() == (plain.stream == ours.boundary).sum()
    assert ours.opening(text) == pair.stream[: pair.is_answer.argmax()].tolist()


def test_a_template_gets_the_date_and_a_run_resumes_exactly_on_a_later_day(monkeypatch):
    ours, theirs = both_tokenizers(DATED)
    expected = theirs.apply_chat_template(conversation("sky"), add_generation_prompt=True)
    assert ours.opening("sky") == expected["input_ids"]
    whole, stopped = train(chat_config(steps=4)), train(chat_config(steps=4), until=2)

    class LaterDate(date):
        @classmethod
        def today(cls):
            return cls(2999, 1, 1)

    monkeypatch.setattr(chat, "date", LaterDate)
    assert restore_tokenizer(ours.state()).opening("sky") == expected["input_ids"]
    assert_same_run(resume(stopped), whole)


def test_the_system_message_of_the_data_is_the_default(monkeypatch):
    _, theirs = saved_llama()
    system = 'Be "Oda",\n{{ é }}.'
    rows = [conversation(f"who {n}", "Oda", system=system) for n in range(12)]
    run = train(chat_config({"data.source": write_conversations(rows, "oda.jsonl")}, steps=1))
    ours = LoadedRun(run).tokenizer

    def ids(messages, template=None):
        return theirs.apply_chat_template(
            messages, chat_template=template, add_generation_prompt=True
        ).input_ids

    usual, other = conversation("who", system=system), conversation("who", system="Hm.")
    assert ours.opening("who") == ids(usual) == ids(conversation("who"), ours.chat_template)
    assert ours.after([], "Hm.").opening("who") == ids(other) == ids(other, ours.chat_template)

    def answers(*options):
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(b"who\n")))
        return command(
            "chat", run.path, "--temperature", 0, "--max-tokens", 8, "--device", "cpu", *options
        ).out

    assert answers() == answers("--system", system) != answers("--system", "Hm.")


@pytest.mark.parametrize("kind", ["pairs", "conversations", "categories"])
def test_a_model_without_a_template_gets_one_that_gives_its_own_tokens(kind):
    if kind == "categories":
        config, prompt = by_category(steps=1), "Soft"
    else:
        turns = ["a", "b"] if kind == "conversations" else []
        rows = [conversation(*turns, f"a{n}", "b", system="ab") for n in range(12)]
        values = {"data.source": write_conversations(rows), "model.block_size": 16}
        config, prompt = reversing(values=values, steps=1), "a1"
    run = train(config)
    assert command("export", run.path, "--to", "out").status == 0
    ours, theirs = LoadedRun(run).tokenizer, transformers.AutoTokenizer.from_pretrained("out")
    earlier = Dialogue.pair("a", "b").turns if kind == "conversations" else ()
    asked = theirs.apply_chat_template(conversation("a", "b", prompt), add_generation_prompt=True)
    assert ours.after(earlier).opening(prompt) == asked["input_ids"]
    if kind != "categories":
        whole = ours.encode_pairs([ours.after(earlier).pair(prompt, "b")]).stream.tolist()
        assert whole == [*asked["input_ids"], *ours.encode("b"), ours.boundary]


def test_a_few_long_rows_are_skipped_with_their_line_and_never_sampled_from():
    rows = [conversation(f"a{n}", "b") for n in range(40)]
    for length in range(20, 99):  # until the long one falls into validation
        source = write_conversations([*rows[:7], conversation("a" * length, "b"), *rows[7:]])
        config = reversing(values={"data.source": source})
        corpus = load_pairs(config.data)
        if "a" * length in [each.prompt for each in corpus.dialogues["val"]]:
            break
    dataset = fitted_to(config, tokenize(corpus, tokenizer_for(config.data, corpus)))
    assert sum(map(dataset.targets, corpus.splits)) == 2 * len(rows)
    result = command("run", write_preset(config), "--json").json
    assert result["status"] == "finished" and "talk.jsonl, line 8" in result["notes"][0]
    assert command("sample", result["run_dir"]).status == 0


def test_a_few_rows_that_the_model_cannot_take_are_skipped():
    rows = [conversation(f"a{n}", "b") for n in range(12)]
    rows[2][1] |= CALLS
    preset = write_preset(reversing(values={"data.source": write_conversations(rows)}))
    assert "talk.jsonl, line 3: It uses tools" in command("data", preset, "--json").json["notes"][0]
