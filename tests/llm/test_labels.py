"""Labels, and the states of replies."""

import contextlib
import json
import shutil
import sqlite3

import huggingface_hub
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from server import echo, serve
from tiny import scripted

import pyterrier_ppp as ppp
from pyterrier_ppp.llm import cache, engine
from pyterrier_ppp.llm.asking import ask

T5, CHAT = "google/flan-t5-small", "HuggingFaceTB/SmolLM2-135M-Instruct"
RIGHT = [
    ("The answer is A.", "A"),
    ("A cat is a mammal, so B.", "B"),
    ("It is not A but C", "C"),
    ("**Answer:** (c)", "C"),
    ("Vitamin A is needed", "vitamin A"),
    ("June 27th, 1441", "1441-06-27"),
    ("It costs $29.00.", 29),
    ("18", 18.0),
    ("seven", "7"),
    ("1.5 million", "1,500,000"),
    ("minus five", "-5"),
    ("1990-1995", "1995"),
    ("It is written in C++.", "C++"),
    ("首都是北京。", "北京"),
    ("서울입니다", "서울"),
    ("No, it is not.", "no"),
    ("not Lyon but Paris", "Paris"),
    ("John Kennedy", "John F. Kennedy"),
    ("Lyon? No.</think> Paris", "Paris"),
]
WRONG = [
    ("A cat is a mammal, so B.", "A"),
    ("A or B", "A"),
    ("I don't know", "I"),
    ("vitamin C is a nutrient", "vitamin A"),
    ("type B personality", "Type A personality"),
    ("Henry VII", "Henry VIII"),
    ("27 July 1441", "27 June 1441"),
    ("100", "10"),
    ("2/1", "1/2"),
    ("-5", "5"),
    ("C#", "C++"),
    ("O-", "O+"),
    ("दिन", "दान"),
    ("南京", "北京"),
    ("Not guilty", "guilty"),
    ("It isn't Paris", "Paris"),
    ("I have no information about that", "no"),
    ("University of North Carolina", "University of South Carolina"),
    ("<think>Paris? I doubt it.</think> Lyon", "Paris"),
]


def label(answer, gold, match="overlap"):
    return ppp.label_answers(pd.DataFrame({"qid": [1], "qanswer": answer, "gold_answer": gold}), match).label[0]


@pytest.mark.parametrize(("answer", "gold"), RIGHT)
def test_right_answers(answer, gold):
    assert label(answer, gold) == 1


@pytest.mark.parametrize(("answer", "gold"), WRONG)
def test_wrong_answers(answer, gold):
    assert [label(answer, gold, match) for match in ("overlap", "contains", "exact")] == [0, 0, 0]


@given(st.integers(-(10**7), 10**7), st.integers(1, 999))
def test_a_number_matches_however_it_is_written_and_no_other(number, gap):
    for written in (f"{number:,}", f"about {number}.00.", f"({number})"):
        assert label(written, number) == 1 and label(written, number + gap) == 0


@given(st.text(min_size=1).filter(lambda text: text.strip() and "ERROR" not in text))
def test_any_text_matches_itself_exactly(text):
    assert label(text, text, "exact") == 1


def questions(*texts):
    return pd.DataFrame({"qid": [f"q{i}" for i in range(len(texts))], "query": texts, "gold_answer": "Paris"})


def test_only_what_follows_the_reasoning_is_read():
    with serve(
        lambda p: (
            200,
            {"content": "<think>\nYes? Hm.\n</think>\n\n" + ("No" if "yes or no" in p else "Who is Hamlet's author?")},
        )
    ) as (url, _):
        llm, asked = ppp.OpenAILLM("m", url), questions("Who wrote Hamlet?")
        assert ppp.SelfEvaluation(llm).predict(asked).tolist() == [0]
        assert ppp.Paraphrase(llm, n=1)(asked).qvariations[0] == ["Who is Hamlet's author?"]


def test_a_cut_off_reply_has_a_label_only_if_it_holds_the_answer_and_a_larger_limit_asks_again():
    partial, requests = {"empty": None, "partial": "It is", "holds": "Paris, which", "thinks": "<think>Paris"}, []

    def answer(prompt):
        whole = requests[-1]["max_tokens"] > 128
        return 200, {"content": "Lyon"} if whole else {"content": partial[prompt], "finish_reason": "length"}

    with serve(answer, requests) as (url, _):
        for _ in range(2):
            with pytest.warns(UserWarning, match="3 of 4 queries were cut off.*'q0', 'q1', 'q3'"):
                prompts, labels = ppp.training_set(questions(*partial), ppp.OpenAILLM("m", url), template="{query}")
            assert labels.to_numpy().tolist() == [["q2", 1]] and set(prompts.qanswer_state) == {"cut off"}
        assert len(requests) == 4
        larger = ppp.OpenAILLM("m", url, options={"max_tokens": 999})
        assert ppp.training_set(questions(*partial), larger, template="{query}")[1].label.tolist() == [0] * 4


def test_an_outage_behind_pyterrier_rag_is_an_error_and_is_not_cached():
    rag, down = pytest.importorskip("pyterrier_rag"), [True]
    with serve(lambda p: (400, {"message": "down"}) if down else echo(p)) as (url, _):
        backend = rag.OpenAIBackend("m", api_key="none", base_url=url)
        with pytest.raises(ConnectionError, match="ERROR::other"):
            ask(backend, ["a", "b"])
        down.clear()
        assert [reply.text for reply in ask(backend, ["a", "b"])] == ["A", "B"]
        assert ask(backend, [" "])[0].state == "cut off"
    with pytest.warns(UserWarning, match="failed"):
        assert ppp.label_answers(questions("a").assign(qanswer="ERROR::other")).empty


@pytest.mark.parametrize("status", [400, 500])
def test_one_bad_prompt_does_not_stop_the_job(status):
    asked = questions(*(f"paris {i}" for i in range(200)))
    with serve(lambda p: (status, {"message": "too long"}) if p == "paris 7" else echo(p)) as (url, received):
        for _ in range(2):
            with pytest.warns(UserWarning, match="1 of 200 queries failed.*'q7'"):
                _, labels = ppp.training_set(asked, ppp.OpenAILLM("m", url, retries=0), template="{query}")
            assert len(labels) == 199 and "q7" not in set(labels.qid) and (labels.label == 1).all()
    assert len(received) == 201


def test_an_outage_stops_the_job_soon():
    with serve(lambda p: (503, {"message": "down"})) as (url, received), pytest.raises(ConnectionError, match="503"):
        ask(ppp.OpenAILLM("m", url, retries=0, concurrency=1), list(map(str, range(200))))
    assert len(received) == cache.OUTAGE


def test_bad_replies_that_an_earlier_release_cached_are_asked_again(tmp_path):
    good = {"a": "Paris", "b": "It is Paris.", "c": "<think>Hm.</think> Paris"}
    bad = {
        "d": "",
        "e": "ERROR::other",
        "f": "<think>Let me see",
        "g": "The capital of France is",
        "h": "word " * 100 + ".",
    }
    with serve(echo) as (url, received):
        llm = ppp.OpenAILLM("m", url, cache=tmp_path / "replies")
        ask(llm, [*good, *bad])
        with contextlib.closing(sqlite3.connect(tmp_path / "replies")) as database, database:
            for key, stored in database.execute("select * from replies").fetchall():
                earlier = (good | bad)[json.loads(stored)["text"].lower()]  # 0.2.0 kept the bare text
                database.execute("replace into replies values (?, ?)", [key, json.dumps(earlier)])
        received.clear()
        assert [reply.text for reply in ask(llm, [*good, *bad])] == ["Paris", "It is Paris.", "Paris", *"DEFGH"]
    assert sorted(prompt for prompt, _ in received) == list(bad)


def test_openais_reasoning_models_and_azures_address():
    requests = []

    def answer(prompt):
        for name, message in {
            "max_tokens": "Unsupported parameter: 'max_tokens' is not supported with this model.",
            "temperature": "Unsupported value: 'temperature' does not support 0 with this model.",
        }.items():
            if name in requests[-1]:
                return 400, {"message": message, "param": name}
        return echo(prompt)

    with serve(answer, requests) as (url, _):
        llm = ppp.OpenAILLM("o3", f"{url}/deployments/o3?api-version=2025-01-01", api_key="k", concurrency=1)
        assert [reply.text for reply in ask(llm, ["a", "b"])] == ["A", "B"]
    assert len(requests) == 4 and requests[-1]["max_completion_tokens"] > 1000
    assert requests[0]["path"] == "/v1/deployments/o3/chat/completions?api-version=2025-01-01"
    assert requests[0]["headers"]["api-key"] == "k"
    with pytest.raises(ValueError, match="api_key="):
        ppp.OpenAILLM("m", f"{url}?key=secret")


def test_a_local_model_is_greedy_whatever_its_checkpoint_says_and_knows_when_it_was_cut_off(tmp_path):
    source = huggingface_hub.snapshot_download(T5, allow_patterns=["*.json", "*.model", "model.safetensors"])
    settings = shutil.copytree(source, tmp_path / "model") / "generation_config.json"
    settings.write_text(json.dumps(json.loads(settings.read_text()) | {"repetition_penalty": 50.0, "min_length": 9}))
    prompts = ["Repeat: the cat and the cat and the cat and the cat and the cat", "Is ice cold, yes or no?"]
    replies = ppp.HuggingFaceLLM(T5, max_new_tokens=8).generate(prompts)
    assert ppp.HuggingFaceLLM(str(tmp_path / "model"), max_new_tokens=8).generate(prompts) == replies
    assert [reply.state for reply in replies] == ["cut off", "whole"]


def test_a_local_model_halves_its_batch_when_memory_runs_out(monkeypatch):
    llm, prompts, inputs = ppp.HuggingFaceLLM(T5, max_new_tokens=2, cache=False), list("abcde"), engine.Engine._inputs
    expected = llm.generate(prompts)

    def cramped(self, batch, new_tokens):
        if len(batch) > 2:
            raise torch.OutOfMemoryError
        return inputs(self, batch, new_tokens)

    monkeypatch.setattr(engine.Engine, "_inputs", cramped)
    assert llm.generate(prompts) == expected


def test_the_passages_reach_the_llm():
    parrot = scripted(lambda prompt: prompt)
    results = pd.DataFrame(
        {"qid": "1", "query": "a {qcontext}?", "docno": ["x", "y"], "score": [1, 2], "text": ["low {query}", "Paris"]}
    )
    assert "Paris\n\nlow {query}\n\nQuestion: a {qcontext}?" in ppp.Answer(parrot)(results).qanswer[0]
    template = "{qcontext} | {query} | {qnote} | {x}"
    asked = pd.DataFrame({"qid": ["1"], "query": "a", "qcontext": "given", "qnote": "n"})
    assert ppp.Answer(parrot, template)(asked).qanswer[0] == "given | a | n | {x}"
    assert ppp.training_set(results.assign(gold_answer="Paris"), parrot)[1].label.tolist() == [1]
    with pytest.raises(KeyError, match="qcontext"):
        ppp.Answer(parrot, template)(asked.drop(columns="qcontext"))
    with pytest.raises(ValueError, match="text_loader"):
        ppp.Answer(parrot)(results.drop(columns="text"))
