name: car-insurance
description: A driver asks an insurer's chatbot what a year of car insurance costs, in won.
# On the last day of a year, a year of birth gives exactly one age.
reference_date: 2024-12-31
language: Korean

parameters:
  type: object
  properties:
    age:
      type: integer
      minimum: 18
      maximum: 80
      description: the driver's age in full years
    coverage:
      enum: [Basic, Standard, Premium]
      description: the cover wanted
    blackbox:
      enum: [Y, N]
      description: whether the car has a black box (dashcam)
  required: [age, coverage, blackbox]
thresholds:
  age: [21, 26, 65]
words:
  coverage:
    Basic: [Basic, 기본]
    Standard: [Standard, 표준]
    # "What is the premium?" asks for the price, and names no cover.
    Premium: [Premium cover, Premium coverage, Premium plan, Premium car insurance, 프리미엄, 풀옵션]
  blackbox: [dashcam, dash cam, black box, blackbox, 블랙박스, 블박]
constraints:
  - age >= 21 or coverage != "Premium"
arguments:
  age: customer_age
  coverage: coverage_type
  blackbox: {name: has_blackbox_event, values: {Y: true, N: false}}

oracle: rates.py:quote
final_value: final_premium_amount
table: table.csv

styles:
  ko-slang: Excited internet slang with abbreviations. Give the year of birth in place of the age.
  ko-polite: Formal and wordy, with one detail that does not matter.
  en-terse:
    language: English
    instruction: A few words typed on a phone, with no capitals.
  en-rambling:
    language: English
    instruction: Rambling. Mention someone else's age as well, and correct yourself once.

system_instructions: |
  Ages are in full years, not the Korean count. 기본 is Basic, 표준 is Standard, and 풀옵션 is Premium.
  The premium is the base rate times the age factor, less 4% with a black box.
  Base rates: Basic 600000, Standard 900000, Premium 1250000.
  Age factors: 18 to 20, 1.6; 21 to 25, 1.25; 26 to 64, 1; 65 to 80, 1.15.
  From 65, Basic cover with a black box is waived, and costs 0.
