"""Price motor policies as claim frequency times claim size, with exposure and monotone constraints.

The policies are made up. Needs pandas.
"""

import numpy as np
import pandas as pd

import hornbeam as xgb

random, count = np.random.default_rng(0), 80_000
policies = pd.DataFrame(
    {
        "driver_age": random.integers(18, 85, count),
        "years_without_claim": random.integers(0, 10, count),
        "engine_kw": random.gamma(9, 9, count).round(),
        "area": random.choice(["city", "town", "country"], count),
    }
)
years = random.uniform(0.1, 1, count)
log_rate = (
    -1.7 + 8 / policies.driver_age - 0.1 * policies.years_without_claim + 0.3 * (policies.area == "city")
)
claims = random.poisson(years * np.exp(log_rate))
paid = random.gamma(2 * claims, 300 + 4 * policies.engine_kw)
past = np.arange(count) < 60_000
claimed = past & (claims > 0)

settings = {"n_estimators": 150, "learning_rate": 0.1, "max_depth": 2, "min_child_samples": 200}
# A rate weighted by exposure has the same likelihood as a count with an offset, and predicts a yearly rate.
frequency = xgb.XGBRegressor(
    objective="count:poisson", monotone_constraints={"years_without_claim": -1, "engine_kw": 1}, **settings
).fit(policies[past], (claims / years)[past], sample_weight=years[past])
size = xgb.XGBRegressor(objective="reg:gamma", monotone_constraints={"engine_kw": 1}, **settings).fit(
    policies[claimed], paid[claimed] / claims[claimed], sample_weight=claims[claimed]
)


def yearly_price(rows):
    return frequency.predict(rows) * size.predict(rows)


balance = (yearly_price(policies[~past]) * years[~past]).sum() / paid[~past].sum()
print(f"On new policies, prices add up to {balance:.1%} of what was paid.")
quotes = yearly_price(policies.iloc[[0] * 6].assign(engine_kw=[40, 60, 80, 100, 120, 140]))
print("One driver's price as the engine grows:", quotes.round())
