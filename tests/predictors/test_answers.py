"""AnswerQuality, the LLM's own signals, and whole RAG pipelines."""

import numpy as np
import pandas as pd
import pyterrier as pt
import pytest
import server
import tiny
import torch
import transformers

import pyterrier_ppp as ppp

T5, CHAT = "google/flan-t5-small", "HuggingFaceTB/SmolLM2-135M-Instruct"
RESULTS, _, LABELS = tiny.planted(120, depth=3)
TOPICS = tiny.topics_of(RESULTS)[["qid", "query"]]
#: Here only the passages tell the questions apart.
BLIND = RESULTS.assign(
    query="cat " + RESULTS.qid, qvariations=None, text=(RESULTS["query"].str.split().str[0] + " ") * 20
)
SYSTEM = "You are a terse quiz champion. Reply with the answer alone, in three words at most, and never explain it."
QUESTIONS = pd.DataFrame({"qid": list("abc"), "query": ["What is the capital of Peru?", "2+2?", "Who wrote Emma?"]})


def test_one_exact_passage_beats_five_on_the_topic():
    question, quality = "How tall is the Eiffel Tower?", ppp.AnswerQuality()
    on_topic = [
        "The Eiffel Tower stands on the Champ de Mars in Paris.",
        "The Eiffel Tower was built for the World's Fair of 1889.",
        "Millions of people visit the Eiffel Tower each year.",
        "The Eiffel Tower is repainted every seven years.",
        "Gustave Eiffel's company designed the tower.",
    ]
    exact, unrelated = "The Eiffel Tower is 330 metres tall.", ["Owls hunt at night.", "Bread needs yeast."]
    rival = quality.predict_one(question, on_topic)
    for passages in ([exact], [*unrelated, exact], [*on_topic[:4], exact]):
        assert quality.predict_one(question, passages) > rival
    assert rival > 0.2 > quality.predict_one(question, unrelated) > quality.predict_one(question, []) == 0


@pytest.fixture(scope="module")
def fitted(model):
    return ppp.AnswerQuality(model, question_model=model).fit(RESULTS, LABELS)


def test_without_passages_it_reads_the_question(fitted):
    test, _, labels = tiny.planted(60, seed=1)
    for frame in (test, tiny.topics_of(test)):
        assert ((fitted.predict(frame) > fitted.threshold_).to_numpy() == labels.label).mean() > 0.85
    with pytest.raises(ValueError, match="without their text"):
        fitted.predict(test.drop(columns="text"))
    with pytest.raises(ValueError, match="have no passages"):
        fitted.clone().fit(TOPICS, LABELS)


def test_a_fit_learns_from_the_passages(model):
    held = ppp.cross_validate(ppp.AnswerQuality(model, question_model=model), BLIND, LABELS, folds=3)
    assert ((held.qpp > 0.5) == held.label).mean() > 0.7


def test_every_form_of_the_passages_gives_one_value(fitted):
    from pyterrier_rag.prompt import Concatenator

    expected = fitted.predict(RESULTS)
    lists = TOPICS.assign(
        qvariations=tiny.topics_of(RESULTS).qvariations,
        qcontext=RESULTS.groupby("qid", sort=False).text.agg(list).to_numpy(),
    )
    for frame in (lists, Concatenator()(RESULTS).merge(lists[["qid", "qvariations"]])):
        np.testing.assert_allclose(fitted.predict(frame)[expected.index], expected, atol=1e-5)
    outside = ppp.AnswerQuality(pt.apply.doc_score(lambda row: len(row["text"])))
    np.testing.assert_allclose(outside.predict(lists), outside.predict(RESULTS))


@pytest.fixture
def reader():
    """pyterrier_rag's own stages, around a model that knows the answer where the question has a good word."""
    from pyterrier_rag.backend import Backend, BackendOutput
    from pyterrier_rag.prompt import Concatenator
    from pyterrier_rag.readers import Reader

    class Scripted(Backend):
        supports_logprobs = True

        def generate(self, inps, *, return_logprobs=False, **_):
            known = [any(word in prompt.rpartition("Question:")[2] for word in tiny.GOOD) for prompt in inps]
            steps = [[{"x": -0.1 if ok else -2.0, "y": -5.0}] if return_logprobs else None for ok in known]
            return list(map(BackendOutput, ["red kite" if ok else "red owl" for ok in known], steps))

    return Concatenator() >> Reader(backend := Scripted(model_id="scripted")), backend


def test_a_whole_pipeline_of_pyterrier_rag(reader, model, tmp_path):
    from pyterrier_rag.measures import EM, F1

    (read, backend), retriever = reader, pt.Transformer.from_df(RESULTS.drop(columns=["query", "qvariations"])[3:])
    gold = TOPICS[["qid"]].assign(gold_answer="red kite")
    prompts, labels = ppp.training_set(TOPICS.merge(gold), retriever >> read)
    assert labels.label.tolist() == [0, *LABELS.label[1:]]  # the first retrieved nothing
    assert ppp.training_set(RESULTS.merge(gold), read)[1].merge(LABELS, on="qid").eval("label_x == label_y").all()
    quality = ppp.AnswerQuality(model, question_model=model)
    (retriever >> quality).fit(prompts, labels)
    pipeline = retriever >> quality >> ppp.Answer(read)
    answered = pipeline(TOPICS)
    np.testing.assert_allclose(answered.qpp, quality(retriever(TOPICS)).qpp)
    np.testing.assert_allclose(ppp.true_quality(answered, gold, F1)[TOPICS.qid], [0, *(0.5 + LABELS.label[1:] / 2)])
    several = gold.assign(gold_answer=[["a buzzard", "red kite"]] * len(gold))
    assert ppp.true_quality(answered, several, "EM")[TOPICS.qid].tolist() == labels.label.tolist()
    assert ppp.compare(["qpp"], answered, gold, measure=EM, resamples=0).AUROC[0] > 0.95
    experiment = pt.Experiment([pipeline], TOPICS[1:], gold[1:], [F1, ppp.Kendall(F1)], names=["rag"], validate="error")
    assert experiment["Kendall(F1)"][0] == pytest.approx(
        quality.predict(answered).reset_index(drop=True).corr(LABELS.label[1:].reset_index(drop=True), "kendall")
    )
    again = quality.clone(measure=EM).fit(answered, gold)
    again.save(tmp_path)
    np.testing.assert_allclose(ppp.load(tmp_path).predict(answered), quality.predict(answered), atol=1e-5)
    confident = (retriever >> read >> ppp.Confidence(backend))(TOPICS).set_index("qid").qpp
    np.testing.assert_allclose(confident[TOPICS.qid[1:]], np.exp(np.where(LABELS.label[1:], -0.1, -2)))
    with pytest.raises(ValueError, match="computed from the column 'qanswer'"):
        quality.clone(measure=F1).fit(RESULTS, gold)


def test_an_ensemble_takes_a_column():
    frame = RESULTS.assign(qmine=RESULTS.qid.map(LABELS.set_index("qid").label) * 7.0)
    ensemble = ppp.Ensemble(["qmine", ppp.NQC()]).fit(frame, LABELS)
    assert (ensemble.predict(frame) > 0.5).tolist() == LABELS.label.astype(bool).tolist()
    with pytest.raises(KeyError, match="qmine"):
        ensemble.predict(RESULTS)


@pytest.mark.parametrize("name", [CHAT, T5])
def test_signals_and_log_probabilities_are_those_of_transformers(name):
    """A batch here shares its beginning. The reference reads each prompt whole and alone."""
    llm, tokenizer = (
        ppp.HuggingFaceLLM(name, system=SYSTEM, max_new_tokens=4),
        transformers.AutoTokenizer.from_pretrained(name),
    )
    auto = transformers.AutoModelForCausalLM if name == CHAT else transformers.AutoModelForSeq2SeqLM
    reference, answered = auto.from_pretrained(name, dtype=torch.float32), ppp.Answer(llm, "{query}")(QUESTIONS)
    signals, confidence = llm._signals(list(answered.qprompt)), ppp.Confidence(llm).predict(answered)
    for row, signal, value in zip(answered.itertuples(), signals, confidence, strict=True):
        chat = [{"role": "system", "content": SYSTEM}, {"role": "user", "content": row.query}]
        text = (
            tokenizer.apply_chat_template(chat, tokenize=False, add_generation_prompt=True)
            if name == CHAT
            else f"{SYSTEM}\n\n{row.query}"
        )
        options = {"max_new_tokens": 4, "do_sample": False, "output_logits": True, "return_dict_in_generate": True}
        steps = torch.cat(reference.generate(**tokenizer(text, return_tensors="pt"), **options).logits).log_softmax(1)
        chosen = steps.amax(1)[steps.argmax(1) != tokenizer.eos_token_id]
        assert value == pytest.approx(chosen.mean().exp().item(), abs=1e-3)
        entropy = torch.distributions.Categorical(logits=steps[0]).entropy()
        np.testing.assert_allclose(signal[[-4, -3, -1]], [chosen[0], entropy, steps[0].argmax()], atol=1e-3)
    assert llm.generate([[{"role": "user", "content": "2+2?"}]])[0].text == answered.qanswer[1]


def test_vap3_reads_the_llm_with_the_prompt_that_it_will_get(model, tmp_path, monkeypatch):
    llm = ppp.HuggingFaceLLM(tiny.save_family(tmp_path / "llm", "llama", "generator", hidden_size=64))
    answer = ppp.Answer(llm, "{query} {qcontext}", depth=1)
    for given, sees in ((None, False), (answer, True)):
        held = ppp.cross_validate(ppp.VAP3(model, llm=given), BLIND, LABELS, folds=2)
        assert (((held.qpp > 0.5) == held.label).mean() > 0.85) == sees
    vap3 = ppp.VAP3(model, llm=answer).fit(BLIND, LABELS)
    vap3.save(tmp_path / "saved")
    np.testing.assert_allclose(ppp.load(tmp_path / "saved").predict(BLIND), vap3.predict(BLIND), atol=1e-5)
    seen, signals = [], llm._signals
    monkeypatch.setattr(llm, "_signals", lambda prompts: seen.extend(prompts) or signals(prompts))
    history = [{"role": "system", "content": "Be brief."}, {"role": "assistant", "content": "Hello."}]
    vap3.predict_one([*history, {"role": "user", "content": "cat"}], ["apple"])
    vap3.predict(RESULTS[:6].assign(query="cat", qvariations=[["dog"]] * 6, text="bird")[3:])
    assert seen == [[*history, {"role": "user", "content": "cat apple"}], "cat bird", "dog bird"]
    with pytest.raises(ValueError, match="Confidence"):
        ppp.VAP3(llm=tiny.scripted(str))


def reply(text, tokens):
    content = [{"token": token, "logprob": value, "bytes": None, "top_logprobs": []} for token, value in tokens]
    return 200, {"content": text, "logprobs": {"content": content}}


@pytest.mark.parametrize("at_once", [False, True])
def test_a_servers_log_probabilities_leave_the_reasoning_out(at_once):
    tokens, requests = [("<think>", -9), ("hm", -9), ("</think>", -9), ("\n", -9), ("Li", -0.2), ("ma", -0.4)], []
    with server.serve(lambda _: reply("<think>hm</think>\nLima", tokens), requests) as (url, _):
        llm = ppp.OpenAILLM("m", url, system="Be brief.", options={"logprobs": True} if at_once else {})
        pipeline = ppp.Answer(llm, "Q: {query}") >> ppp.Confidence(llm)
        for _ in range(2):  # the second time, from the cache
            assert pipeline(QUESTIONS[:1]).qpp[0] == pytest.approx(np.exp(-0.3))
    messages = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": f"Q: {QUESTIONS['query'][0]}"}]
    assert [request["messages"] for request in requests] == [messages] * (2 - at_once)


def test_without_log_probabilities_the_variations_decide():
    def answer(prompt):
        if requests[-1].get("logprobs"):
            return 400, {"message": "logprobs are not supported with this model"}
        return 200, {"content": "Lima" if "Peru" in prompt else prompt.split()[-1]}

    frame, requests = QUESTIONS.assign(qvariations=[["Peru's capital?"], ["A small sum?"], []]), []
    with server.serve(answer, requests) as (url, _):
        llm = ppp.OpenAILLM("m", url, concurrency=1)
        pipeline = ppp.Answer(llm, "{query}") >> ppp.Confidence(llm)
        assert pipeline(frame[:2]).qpp.tolist() == [1, 0.5]
        with pytest.raises(ValueError, match="no log-probabilities for query 'c'"):
            pipeline(frame)


def test_a_fit_calibrates_confidence():
    rng = np.random.default_rng(0)
    sure = rng.random(3000)
    frame = pd.DataFrame({"qid": range(3000), "qanswer": "x", "qanswer_logprobs": [(np.log(p),) for p in sure]})
    frame = frame.assign(query=frame.qid.astype(str), label=rng.random(3000) < sure**3)
    fitted = ppp.Confidence(tiny.scripted(str)).fit(frame, frame)
    assert np.abs(fitted.predict(frame) - sure**3).mean() < 0.04
    assert fitted.predict(frame[:2].assign(qanswer=["", None])).tolist() == [0, 0]
