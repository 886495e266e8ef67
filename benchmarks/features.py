"""The time of every other feature, on a small and a large input."""

import functools
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import common
import data
import numpy as np
import pandas as pd
import pyterrier as pt
import runs
import torch
import transformers
from common import ratio

import pyterrier_ppp as ppp
from pyterrier_ppp.predictors.baselines.scores import rank_samples


def synthetic_run(queries, depth=1000):
    rng, qids = np.random.default_rng(0), np.arange(queries).astype(str).astype(object)
    docnos = np.arange(1_000_000).astype(str).astype(object)
    return pd.DataFrame(
        {
            "qid": np.repeat(qids, depth),
            "query": np.repeat("a query about " + qids, depth),
            "docno": docnos[(rng.integers(900_000, size=(queries, 1)) + np.arange(depth) * 97).ravel()],
            "score": -np.sort(-rng.gamma(9, 1, (queries, depth))).ravel(),
        }
    )


def by_group(formula, tuned=True):
    def each(rows):
        falling = (
            np.sort(rows["score"].to_numpy())[::-1]
            if tuned
            else rows.sort_values("score", ascending=False)["score"].to_numpy()
        )
        return formula(falling, lambda: np.sqrt(len(re.findall(r"\w+", rows["query"].iloc[0]))))

    return lambda frame: frame.groupby("qid", sort=False).apply(each)


def scores(options):
    """The usual groupby-apply sorts each group with pandas, and a tuned one with numpy. Neither checks its input."""
    chosen = np.nonzero(rank_samples(100, 20, 100, 0))[1].reshape(100, 20)
    formulas = {
        ppp.NQC: lambda s, q: s[:100].std() / s.mean(),
        ppp.WIG: lambda s, q: (s[:5].mean() - s.mean()) / q(),
        ppp.SMV: lambda s, q: np.mean(s[:100] * np.abs(np.log(s[:100] / s[:100].mean()))) / s.mean(),
        ppp.NSigma: lambda s, q: s[s >= s[0] / 2].std() / q(),
        ppp.SigmaMax: lambda s, q: pd.Series(s).expanding().std(ddof=0).max(),
        ppp.RSD: lambda s, q: (
            np.sqrt(np.maximum(s[chosen].mean(1) - s.mean(), 0) @ s[chosen].var(1, ddof=1)) / s.mean()
        ),
    }
    frame = synthetic_run(7000)
    for kind, formula in formulas.items():
        np.testing.assert_allclose(kind().predict(frame[:9000]), by_group(formula)(frame[:9000]))
        calls = {"ours": kind().predict, "usual": by_group(formula, tuned=False), "tuned": by_group(formula)}
        times = common.race(3, **{name: functools.partial(run, frame) for name, run in calls.items()})
        for rival in ("usual", "tuned"):
            ratio(f"{kind.__name__}, 7,000 x 1,000", f"the {rival} groupby-apply", times.ours, times[rival])


def feedback(options):
    """Each of ours starts with empty caches."""
    docs, splits = data.nfcorpus(options.data)
    with tempfile.TemporaryDirectory() as folder:
        index = pt.terrier.TerrierIndex(folder + "/index")
        index.indexer().index(docs.to_dict("records"))
        results = (pt.terrier.rewrite.tokenise() >> index.bm25(num_results=100))(splits["test"][0][:100])
        calls = {
            k.__name__: lambda k=k: k(ppp.TerrierCorpus(index)).predict(results) for k in (ppp.Clarity, ppp.UEF, ppp.QF)
        }
        rm3 = index.rm3(fb_docs=100, fb_terms=100)
        times = common.race(2, rm3=lambda: rm3(results), **calls)
    for name in calls:
        ratio(f"{name}, 100 NFCorpus queries", "Terrier's RM3 at k=100", times[name], times.rm3)


def everything(options):
    docs, results, qrels = data.nfcorpus(options.data)[0], *data.nfcorpus_results(options.data, "test")
    prompts, corpus, run = (
        data.prompts(options.data, "evouna-paraphrased"),
        ppp.MemoryCorpus(docs),
        synthetic_run(7000, 100),
    )
    rng, rows = np.random.default_rng(0), []

    def measure(name, unit, sizes, prepare, work):
        work(prepare(sizes[0]))
        seconds = [common.timed(functools.partial(work, prepare(size)))[0] for size in sizes]
        rows.append(
            {
                "": name,
                "small": f"{seconds[0] * 1000:,.1f} ms ({sizes[0]:,})",
                "large": f"{seconds[1]:.2f} s ({sizes[1]:,} {unit})",
            }
        )

    def queries(n):
        return common.sample_queries(results, n)

    for predictor in (ppp.NQC(), *(kind(corpus) for kind in (ppp.IDF, ppp.VAR, ppp.Clarity, ppp.UEF, ppp.QF))):
        measure(type(predictor).__name__, "queries", (1, 300), queries, predictor)
    judged = common.sample_queries(results, 12)
    learned = [kind(model=common.CROSS_ENCODER, epochs=0).fit(judged, qrels) for kind in (ppp.BERTQPP, ppp.NQAQPP)]
    for predictor in (ppp.NNQPP(), ppp.RelevanceJudge(), *learned, ppp.NeuralQPP().fit(judged)):
        measure(type(predictor).__name__, "queries", (1, 40), queries, predictor)
    fitted = ppp.NNQPP().fit(judged, qrels)
    measure("NNQPP.explain", "queries", (1, 40), queries, fitted.explain)
    for predictor in (
        ppp.PromptClarity(),
        ppp.PromptEntropy(),
        ppp.Specificity(),
        ppp.VAP3().fit(prompts[-20:], prompts),
    ):
        measure(type(predictor).__name__, "prompts", (1, 200), prompts.head, predictor)
    measure("MemoryCorpus", "documents", (10, len(docs)), docs.head, ppp.MemoryCorpus)
    answers = data.prompts(options.data, "evouna-answers")
    measure("label_answers", "answers", (1, len(answers)), answers.head, ppp.label_answers)
    scored, judgments = ppp.NQC()(run), run[["qid", "docno"]].sample(frac=0.05, random_state=0).assign(label=1)

    def results_of(n):
        return scored[: 100 * n]

    def stored(n):
        return pd.DataFrame(rng.random((n, 11)), columns=[*"abcdefghij", "label"]).assign(qid=range(n))

    measure("Route", "queries", (1, 7000), results_of, ppp.Route(pt.Transformer.identity(), threshold=0.2))
    measure(
        "Kendall in pt.Experiment",
        "queries",
        (50, 7000),
        results_of,
        lambda r: pt.Experiment([r], r[["qid", "query"]].drop_duplicates(), judgments, [ppp.Kendall()]),
    )
    measure(
        "compare, 10 predictors",
        "queries",
        (50, 7000),
        stored,
        lambda f: ppp.compare(list("abcdefghij"), f, f, baseline="a"),
    )
    with tempfile.TemporaryDirectory() as folder:

        def run_file(n):
            pt.io.write_results(results_of(n).assign(rank=0), path := f"{folder}/run{n}")
            return path

        command = [sys.executable, "-m", "pyterrier_ppp", "predict", "-p", "NQC", "-o", f"{folder}/out.csv", "--run"]
        measure("read_run", "queries", (1, 7000), run_file, ppp.read_run)
        measure(
            "command line, NQC", "queries", (1, 7000), run_file, lambda path: subprocess.check_call([*command, path])
        )
        saving, loading = (
            common.timed(lambda: fitted.save(Path(folder, "q")))[0],
            common.timed(lambda: ppp.load(Path(folder, "q")))[0],
        )
    common.show("Every feature", rows)
    print(f"NNQPP: save {saving:.2f} s, load {loading:.2f} s")


def interfaces(options):
    """The features that read text, through each interface, on SciFact, for 1, 10 and 100 queries."""
    frame, qrels = runs.results(options.data, "scifact"), runs.qrels(options.data, "scifact")
    frame = frame.iloc[ppp.Queries(frame).ranking.top(10)[0]]
    train, rows = common.sample_queries(frame, 60, seed=1), []
    llm = ppp.HuggingFaceLLM("google/flan-t5-small", max_new_tokens=8, cache=False)
    answer, choices = ppp.Answer(llm, "{query}"), {"bm25": None, "top 10": ppp.Reranker(depth=10)}
    stages = {
        "NNQPP()": ppp.NNQPP(),
        "NNQPP(), fitted": ppp.NNQPP().fit(train, qrels),
        "AnswerQuality()": ppp.AnswerQuality(),
        "AnswerQuality(), fitted": ppp.AnswerQuality().fit(train, qrels),
        "VAP3()": ppp.VAP3().fit(train, qrels),
        "VAP3(llm=)": ppp.VAP3(llm=answer).fit(train, qrels),
        "QPPPRP, by a judge": ppp.QPPPRP(model=common.CROSS_ENCODER),
        "Answer": answer,
        "Answer >> Confidence": answer >> ppp.Confidence(llm),
        "Reranker(depth=10)": choices["top 10"],
        "Select, with that reranker": ppp.Select(choices).fit(train, qrels),
    }
    with tempfile.TemporaryDirectory() as folder:
        for name, stage in stages.items():
            parts = {count: common.sample_queries(frame, count) for count in (1, 10, 100)}
            calls = {f"pipeline, {count}": functools.partial(stage, part) for count, part in parts.items()}
            if isinstance(stage, ppp.Predictor):
                one = parts[1]["query"].iloc[0], parts[1].text.tolist(), parts[1].score.tolist()
                calls |= {
                    "predict, 10": functools.partial(stage.predict, parts[10]),
                    "predict_one": functools.partial(stage.predict_one, *one),
                }
            stage(parts[1])
            row = {key: common.timed(call)[0] * 1000 for key, call in calls.items()}
            if name in ("NNQPP()", "AnswerQuality(), fitted"):
                stage.save(f"{folder}/saved")
                parts[10].to_csv(f"{folder}/run.csv", index=False)
                command = [
                    sys.executable,
                    "-m",
                    "pyterrier_ppp",
                    "predict",
                    "-p",
                    f"{folder}/saved",
                    "--run",
                    f"{folder}/run.csv",
                ]
                row["command line, 10"] = common.timed(subprocess.check_output, command)[0] * 1000
            rows.append({"": name} | {key: f"{value:,.0f}" for key, value in row.items()})
    common.show("Milliseconds", rows)


def tables(options):
    """The features that need no model, for 1,000 and 10,000 queries."""
    rng, rows = np.random.default_rng(0), {}
    for count in (1000, 10_000):
        run = ppp.NQC()(synthetic_run(count, 100))
        qrels, asked = (
            run[["qid", "docno"]][:5000].sample(frac=0.1, random_state=0).assign(label=1),
            run.drop_duplicates("qid"),
        )
        true = pd.DataFrame(rng.random((count, 4)), asked.qid, list("abcd"))
        costs, labels = dict(zip("abcd", range(4), strict=True)), (true.a > 0.3).astype(int)
        select = ppp.Select(dict.fromkeys("abcd"), costs=costs, budget=1, predictor=ppp.NQC())
        calls = {
            "estimate, two systems": functools.partial(ppp.estimate, {"a": run, "b": run[::2]}, qrels),
            "Route(max_error=).fit": functools.partial(
                ppp.Route(pt.Transformer.identity(), max_error=0.4).fit, run, labels
            ),
            "Select.fit": functools.partial(select.fit, run, true),
            "Select": functools.partial(select, run),
            "tradeoff, with bands": functools.partial(ppp.tradeoff, true + rng.random(true.shape), true, costs=costs),
        }
        for name, call in calls.items():
            rows.setdefault(name, {"": name})[count] = common.timed(call)[0]
    common.show("Seconds", list(rows.values()))


def language_model(options):
    """A local LLM with a system prompt, against transformers' own generate and forward pass in the same batches."""
    name, questions = (
        "HuggingFaceTB/SmolLM2-135M-Instruct",
        data.prompts(options.data, "adarague")["query"][:32].tolist(),
    )
    system = (
        "You answer quiz questions for a general audience. Give the answer alone, in a few words, with no explanation. "
        * 2
    )
    llm, tokenizer = (
        ppp.HuggingFaceLLM(name, system=system, max_new_tokens=8, cache=False),
        transformers.AutoTokenizer.from_pretrained(name, padding_side="left"),
    )
    model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32).requires_grad_(False)
    chats = [[{"role": "system", "content": system}, {"role": "user", "content": question}] for question in questions]
    inputs = tokenizer.apply_chat_template(
        chats, add_generation_prompt=True, padding=True, return_tensors="pt", return_dict=True
    )
    times = common.race(
        1,
        generate=lambda: llm.generate(questions),
        theirs=lambda: model.generate(
            **inputs, max_new_tokens=8, do_sample=False, output_logits=True, return_dict_in_generate=True
        ),
        signals=lambda: llm._signals(questions),
        forward=lambda: model(**inputs, output_hidden_states=True, logits_to_keep=1),
    )
    ratio("Answers with log-probabilities", "transformers", times.generate, times.theirs)
    ratio("The LLM's states", "transformers", times.signals, times.forward)


if __name__ == "__main__":
    common.run(__doc__, [scores, feedback, everything, interfaces, tables, language_model])
