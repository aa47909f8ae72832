"""Order search results by graded relevance, with LambdaMART. The queries are made up. Needs pandas."""

import numpy as np
import pandas as pd

import hornbeam as xgb

random, count = np.random.default_rng(0), 30_000
results = pd.DataFrame(
    {
        "qid": random.integers(0, 1000, count),  # a query's rows need not be together
        "text_match": random.random(count),
        "clicks": random.poisson(random.lognormal(1, 1, count)),
        "age_days": random.exponential(200, count),
        "kind": random.choice(["article", "video", "forum"], count),
    }
)
merit = 3 * results.text_match + np.log1p(results.clicks) - (results.kind == "forum") * results.age_days / 150
grades = np.digitize(merit + random.normal(0, 0.5, count), [3, 4, 5])
learn, check, test = results.qid < 600, results.qid.between(600, 799), results.qid >= 800

ranker = xgb.XGBRanker(n_estimators=500, learning_rate=0.1, eval_metric="ndcg@10", early_stopping_rounds=20)
ranker.fit(results[learn], grades[learn], eval_set=[(results[check], grades[check])], verbose=False)
ndcg = ranker.score(results[test], grades[test])
print(f"NDCG@10 on new queries: {ndcg:.3f}")

one_query = results[results.qid == 900]
print(one_query.assign(score=ranker.predict(one_query)).nlargest(3, "score"))
