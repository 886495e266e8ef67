"""From a corpus and questions with gold answers to a RAG pipeline that abstains, with a local LLM.

It takes a file of documents (docno, text) and one of questions (qid, query, gold_answer, and perhaps qgroup).
"""

import sys

import pyterrier as pt

import pyterrier_ppp as ppp

documents, questions = ppp.read_documents(sys.argv[1]), ppp.read_table(sys.argv[2]).sample(frac=1, random_state=0)
known, new = questions[len(questions) // 4 :], questions[: len(questions) // 4]

llm = ppp.HuggingFaceLLM("google/flan-t5-small", max_new_tokens=24, batch_size=8)
retrieve = ppp.QueryLikelihood(ppp.MemoryCorpus(documents)) % 2 >> pt.apply.generic(lambda rows: rows.merge(documents))
read, abstain = ppp.Answer(llm), pt.apply.qanswer(lambda row: "I don't know.")
prompts, labels = ppp.training_set(known, retrieve >> read)
topics = prompts.filter(["qid", "query", "qgroup"])

# One pipeline decides before the LLM runs, and so spares it. The other also knows how sure the LLM was.
before = retrieve >> ppp.Route(abstain, read, predictor=ppp.AnswerQuality(), max_error=0.25)
both = ppp.Ensemble([ppp.AnswerQuality(), ppp.Confidence(llm)])
after = retrieve >> read >> ppp.Route(abstain, predictor=both, max_error=0.25)

print(f"Always answering: {1 - ppp.training_set(new, retrieve >> read)[1].label.mean():.0%} wrong")
for name, pipeline in (("before", before), ("after", after)):
    pipeline.fit(topics, labels)
    answered = pipeline(new).query("qroute == 'easy'").merge(new[["qid", "gold_answer"]])
    wrong = f", and {1 - ppp.label_answers(answered).label.mean():.0%} of those wrong" if len(answered) else ""
    print(f"Deciding {name} the answer: {answered.qid.nunique() / len(new):.0%} answered{wrong}")
