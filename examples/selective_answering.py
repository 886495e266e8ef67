"""Answer only as many prompts as a promised error rate allows. Takes a file with qid, query and label."""

import sys

import pandas as pd
import pyterrier as pt

import pyterrier_ppp as ppp

prompts = ppp.read_table(sys.argv[1]).sample(frac=1, random_state=0)
train, test = prompts[len(prompts) // 4 :], prompts[: len(prompts) // 4]
route = ppp.Route(hard=pt.apply.qanswer(lambda _: "I don't know."), predictor=ppp.VAP3(), max_error=0.6)
route.fit(train, prompts)

rows = []
with ppp.job():  # the test prompts are encoded once
    for max_error in (0.6, 0.5, 0.4, 0.3):
        route.set_parameter("max_error", max_error)
        answered = route(test).query("qroute == 'easy'").label
        rows.append({"max_error": max_error, "coverage": len(answered) / len(test), "wrong": 1 - answered.mean()})
print(pd.DataFrame(rows).round(3).to_string(index=False))
