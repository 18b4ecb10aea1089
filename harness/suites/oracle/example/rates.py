"""The example's rule engine. Its insurer is made up; rates.csv is the whole tariff."""

import csv
from decimal import Decimal
from pathlib import Path

RATES = list(csv.DictReader(Path(__file__).with_name("rates.csv").read_text(encoding="utf-8").splitlines()))


def quote(age: int, coverage: str, blackbox: str) -> dict[str, int | bool]:
    for rate in RATES:
        if rate["coverage"] == coverage and int(rate["from_age"]) <= age <= int(rate["to_age"]):
            break
    else:
        raise ValueError(f"{coverage} cover is not sold at age {age}")
    premium = Decimal(rate["base_rate"]) * Decimal(rate["age_factor"])
    if blackbox == "Y":
        premium *= 1 - Decimal(rate["blackbox_discount"])
    is_waived = blackbox == "Y" and rate["waived_with_blackbox"] == "yes"
    return {"final_premium_amount": 0 if is_waived else round(premium), "is_waived": is_waived}
