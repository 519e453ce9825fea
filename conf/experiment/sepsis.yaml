# @package _global_
# The next activity of a hospital case, or its end. Data: Sepsis Cases (Mannhardt).
defaults:
  - override /task: next_item

data:
  train: sepsis/sepsis.xes.gz
  levels: ["case:concept:name"]
  order_by: "time:timestamp"
  inputs:
    - "time:timestamp"
    - "org:group"
    - Age
    - CRP
    - Leucocytes
    - LacticAcid
    - InfectionSuspected
    - Infusion
    - DiagnosticLacticAcid
    - DiagnosticBlood
    - SIRSCriteria2OrMore
    - DisfuncOrg
    - Hypotensie
  calendar: "time:timestamp"
  target: "concept:name"
  folds: 5

task: { ends: true }
