# Model-written and model-labelled, like corpus.jsonl beside it. It shows the suite, and measures no real system.
# Each group asks for one document in four ways: its English term, a synonym, a description, and Korean.

- id: deadlock-term
  query: what is a deadlock
  lang: en
  group: deadlock
  expected_doc_ids: [deadlock]
  must_contain: [order]
- id: deadlock-synonym
  query: deadly embrace
  lang: en
  group: deadlock
  expected_doc_ids: [deadlock]
  must_contain: [order]
- id: deadlock-description
  query: my program freezes because two workers are stuck on each other
  lang: en
  group: deadlock
  expected_doc_ids: [deadlock]
  must_contain: [order]
- id: deadlock-korean
  query: 교착 상태는 어떻게 막나요
  lang: ko
  group: deadlock
  expected_doc_ids: [deadlock]
  must_contain: [순서]

- id: wal-term
  query: write-ahead logging
  lang: en
  group: wal
  expected_doc_ids: [wal]
  must_contain: [log]
- id: wal-synonym
  query: redo journal of a database
  lang: en
  group: wal
  expected_doc_ids: [wal]
  must_contain: [log]
- id: wal-description
  query: how does committed work survive when the machine dies
  lang: en
  group: wal
  expected_doc_ids: [wal]
  must_contain: [log]
- id: wal-korean
  query: 장애가 나도 커밋한 내용이 남는 원리
  lang: ko
  group: wal
  expected_doc_ids: [wal]
  must_contain: [로그]

- id: overfitting-term
  query: overfitting
  lang: en
  group: overfitting
  expected_doc_ids: [overfitting]
  must_contain: [noise]
- id: overfitting-synonym
  query: poor generalization of a model
  lang: en
  group: overfitting
  expected_doc_ids: [overfitting]
  must_contain: [noise]
- id: overfitting-description
  query: it is great on the examples it has seen and bad on the new ones
  lang: en
  group: overfitting
  expected_doc_ids: [overfitting]
  must_contain: [noise]
- id: overfitting-korean
  query: 과적합이란 무엇인가
  lang: ko
  group: overfitting
  expected_doc_ids: [overfitting]
  must_contain: [학습]

- id: dns-term
  query: how does DNS work
  lang: en
  group: dns
  expected_doc_ids: [dns]
  must_contain: [resolver]
- id: dns-synonym
  query: name resolution
  lang: en
  group: dns
  expected_doc_ids: [dns]
  must_contain: [resolver]
- id: dns-description
  query: how is a web address turned into a number that the computer can reach
  lang: en
  group: dns
  expected_doc_ids: [dns]
  must_contain: [resolver]
- id: dns-korean
  query: DNS 조회 과정
  lang: ko
  group: dns
  expected_doc_ids: [dns]
  must_contain: [주소]

- id: bloom-filter-term
  query: Bloom filter
  lang: en
  group: bloom-filter
  expected_doc_ids: [bloom-filter]
  must_contain: [bits]
- id: bloom-filter-synonym
  query: approximate membership structure
  lang: en
  group: bloom-filter
  expected_doc_ids: [bloom-filter]
  must_contain: [bits]
- id: bloom-filter-description
  query: a tiny summary that tells whether we might have seen an item
  lang: en
  group: bloom-filter
  expected_doc_ids: [bloom-filter]
  must_contain: [bits]
- id: bloom-filter-korean
  query: 블룸 필터의 원리
  lang: ko
  group: bloom-filter
  expected_doc_ids: [bloom-filter]
  must_contain: [비트]

- id: consistent-hashing-term
  query: consistent hashing
  lang: en
  group: consistent-hashing
  expected_doc_ids: [consistent-hashing]
  must_contain: [ring]
- id: consistent-hashing-synonym
  query: hash ring
  lang: en
  group: consistent-hashing
  expected_doc_ids: [consistent-hashing]
  must_contain: [ring]
- id: consistent-hashing-description
  query: how to add a machine without reshuffling all of the data
  lang: en
  group: consistent-hashing
  expected_doc_ids: [consistent-hashing]
  must_contain: [ring]
- id: consistent-hashing-korean
  query: 서버를 늘릴 때 데이터 이동을 줄이는 방법
  lang: ko
  group: consistent-hashing
  expected_doc_ids: [consistent-hashing]
  must_contain: [링]

- id: sql-injection-term
  query: SQL injection
  lang: en
  group: sql-injection
  expected_doc_ids: [sql-injection]
  must_contain: [parameter]
- id: sql-injection-synonym
  query: SQLi attack
  lang: en
  group: sql-injection
  expected_doc_ids: [sql-injection]
  must_contain: [parameter]
- id: sql-injection-description
  query: a user typed a quote in a form and it changed the database command
  lang: en
  group: sql-injection
  expected_doc_ids: [sql-injection]
  must_contain: [parameter]
- id: sql-injection-korean
  query: SQL 인젝션 방어
  lang: ko
  group: sql-injection
  expected_doc_ids: [sql-injection]
  must_contain: [입력]

- id: canary-term
  query: canary deployment
  lang: en
  group: canary
  expected_doc_ids: [canary]
  must_contain: [traffic]
- id: canary-synonym
  query: staged rollout
  lang: en
  group: canary
  expected_doc_ids: [canary]
  must_contain: [traffic]
- id: canary-description
  query: give a new build to a few of the users before the rest
  lang: en
  group: canary
  expected_doc_ids: [canary]
  must_contain: [traffic]
- id: canary-korean
  query: 카나리 배포란
  lang: ko
  group: canary
  expected_doc_ids: [canary]
  must_contain: [트래픽]
